#pragma once

#include <memory>
#include <span>

#include "checkpoint/resharding.h"

namespace grappe {

// The source with any number of rows after those of the `shorter` tensors, each the mean of the
// tensor's own. A new token so starts out no likelier than the average one.
std::shared_ptr<const TensorSource> with_mean_rows(std::shared_ptr<const TensorSource> source,
                                                   std::span<const NamedTensor> shorter);

}  // namespace grappe
