#pragma once

#include "backend/cuda/cuda_stream.h"
#include "comm/communicator.h"

namespace grappe::cuda {

// As take_inventory, with NCCL among the libraries, and no GPUs if it is too old.
GpuInventory take_inventory_with_nccl();

// Collectives over the memory of the calling thread's current GPU. Its communicators take
// CudaStreams, and report failures through the watchlist, which the device's host waits run.
std::unique_ptr<Transport> make_nccl_transport(Rendezvous& rendezvous, HostWait wait);

}  // namespace grappe::cuda
