// Provides the tiny models, token ids, weights and random numbers that tests share.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/random.h"
#include "io/file.h"
#include "ir/parameter.h"
#include "models/model_config.h"
#include "optim/optimizer.h"

namespace grappe::test {

// A seeded random number generator.
class Dice {
 public:
  explicit Dice(uint64_t seed) : stream_(seed, "test") {}

  int between(int least, int most) {
    return least + static_cast<int>(stream_.bits(next_++) % (most - least + 1));
  }
  bool flip() { return between(0, 1) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

 private:
  RandomStream stream_;
  uint64_t next_ = 0;
};

// A small Llama with sizes that fit no tile, as config.json keys, with `changes` applied.
Json tiny_model_json(const Json& changes = Json::object());
ModelConfig tiny_model(const Json& changes = Json::object());

constexpr OptimizerSection kOptimizer{.lr = 3e-3, .clip_norm = 0.9};
inline std::shared_ptr<const Optimizer> adamw() { return make_optimizer(kOptimizer); }
inline std::shared_ptr<const Optimizer> muon() {
  return make_matrix_optimizer({.name = OptimizerName::muon});
}

// Returns ids below `vocabulary`. Each mostly follows from the one before, so that a model has
// something to learn.
std::vector<int32_t> learnable_ids(int64_t count, int vocabulary, uint64_t seed = 1);
void write_ids(const Path& path, std::span<const int32_t> ids);

using Tensors = std::map<std::string, std::vector<float>>;
// Writes fp32 weights, with random values in every tensor.
void write_weights(const Path& path, std::span<const NamedTensor> tensors, uint64_t seed = 1);
Tensors read_weights(const Path& path);

}  // namespace grappe::test
