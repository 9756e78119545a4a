// The transport for collectives between GPUs, through NCCL.
#pragma once

#include "backend/cuda/cuda_stream.h"
#include "comm/communicator.h"

namespace grappe::cuda {

// Like list_gpus, but lists NCCL among the libraries, and reports no GPUs if NCCL is too old.
GpuInventory list_gpus_with_nccl();

// Collectives over the memory of the calling thread's current GPU. Its communicators take
// CudaStreams. They report failures through the watchlist, which runs whenever the host waits for
// the device.
std::unique_ptr<Transport> make_nccl_transport(Rendezvous& rendezvous, HostWait wait);

}  // namespace grappe::cuda
