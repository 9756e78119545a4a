// Chooses between our own matmul and that of oneDNN.
#include <cstdint>

#include "backend/cpu/kernels.h"

namespace grappe::cpu {

void matmul(const Launch& launch, const ThreadTeam& team) {
  (is_faster_by_onednn(launch) ? onednn_matmul : packed_matmul)(launch, team);
}

int64_t matmul_workspace(const Launch& launch, int threads) {
  return is_faster_by_onednn(launch) ? onednn_matmul_workspace(launch, threads)
                                     : packed_matmul_workspace(launch, threads);
}

}  // namespace grappe::cpu
