// Extends pretrained embeddings and output heads with rows for a larger vocabulary.
#pragma once

#include <memory>
#include <span>

#include "checkpoint/resharding.h"

namespace grappe {

// Returns the source with each of the `shorter` tensors extended by any number of rows. Each new
// row is the mean of the stored rows, so a new token starts out no likelier than the average one.
std::shared_ptr<const TensorSource> with_mean_rows(std::shared_ptr<const TensorSource> source,
                                                   std::span<const NamedTensor> shorter);

}  // namespace grappe
