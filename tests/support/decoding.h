// Helps tests generate on random weights, through the same engine as a server.
#pragma once

#include <vector>

#include "infer/answers.h"
#include "support/training.h"

namespace grappe::test {

// Returns each request's token ids, with the log-probability after each.
std::vector<std::vector<double>> generate_together(const ModelConfig& model,
                                                   const Decoding& decoding, const Layout& layout,
                                                   const Backend& backend,
                                                   const std::vector<GenerateRequest>& requests);

// Prompts of very different lengths, each with a seed of its own.
std::vector<GenerateRequest> mixed_requests(const ModelConfig& model, int count);

}  // namespace grappe::test
