// Defines the entry point of libgrappe-cuda.so, which joins the CUDA back end with the NCCL
// transport.
#include <cstdlib>

#include "backend/cuda/cuda_backend.h"
#include "base/version.h"
#include "comm/nccl/nccl_transport.h"
#include "runtime/gpu_plugin.h"

namespace grappe::cuda {
namespace {

void prepare_for_peers() {
  // Loading a kernel at first use waits for running ones, and a receive runs until its peer sends.
  ::setenv("CUDA_MODULE_LOADING", "EAGER", 0);
  // Streams that share a hardware queue wait for each other, and a rank has up to seven.
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
}

WorkerSetup make_hardware(const GpuInventory& gpus, int workers) {
  const HostWait wait{std::make_shared<Watchlist>(), kCollectiveDeadline};
  return {.workers = workers,
          .backend = make_backend(gpus, wait),
          .make_transport =
              [wait](Rendezvous& rendezvous) { return make_nccl_transport(rendezvous, wait); },
          .prepare_for_peers = prepare_for_peers};
}

}  // namespace
}  // namespace grappe::cuda

extern "C" const grappe::GpuPlugin grappe_gpu_plugin = {
    .build = grappe::build_description,
    .list_gpus = grappe::cuda::list_gpus_with_nccl,
    .make_hardware = grappe::cuda::make_hardware};
