#include "support/draws.h"

#include "support/samples.h"

namespace grappe::test {
namespace {

Layout draw_layout(Dice& dice) {
  Layout layout;
  do {
    layout.tensor = dice.one_of({1, 1, 2, 2, 3, 4});
    layout.pipeline = dice.one_of({1, 1, 2, 2, 3, 4});
    layout.shard_group = dice.one_of({1, 2, 2, 3, 5});
    layout.replicas = dice.one_of({1, 1, 2, 3});
  } while (layout.workers() > 8);
  if (layout.shard_group > 1) layout.shard = dice.one_of({Shard::optimizer, Shard::all});
  if (layout.pipeline > 1) {
    layout.schedule = dice.one_of({PipelineSchedule::one_f_one_b, PipelineSchedule::interleaved,
                                   PipelineSchedule::zero_bubble});
  }
  layout.recompute = dice.one_of({Recompute::none, Recompute::block});
  layout.exact = dice.between(0, 3) == 0;
  layout.micro_batch = dice.between(1, 3);
  layout.head_rows = dice.one_of({8, 512});
  layout.recomputes_elementwise = dice.flip();
  return layout;
}

}  // namespace

DrawnRun draw_run(uint64_t seed) {
  Dice dice(seed);
  const Layout layout = draw_layout(dice);
  const int key_heads = layout.tensor * dice.between(1, 2);
  const int heads = key_heads * dice.between(1, 2);
  const Json model = {{"model_type", dice.one_of({"llama", "mistral", "qwen2", "qwen3"})},
                      {"vocab_size", dice.one_of({31, 64, 101})},
                      {"hidden_size", round_up(dice.between(12, 30), heads)},
                      {"intermediate_size", dice.between(9, 40)},
                      {"num_hidden_layers", std::max(1, layout.stages() + dice.between(-1, 1))},
                      {"num_attention_heads", heads},
                      {"num_key_value_heads", key_heads},
                      {"head_dim", 2 * dice.between(2, 5)},
                      {"tie_word_embeddings", dice.flip()},
                      {"attention_bias", dice.flip()},
                      {"mlp_bias", dice.flip()},
                      {"pad_token_id", dice.between(0, 30)}};
  return {{.model = tiny_model(model),
           .seq_len = dice.between(2, 13),
           .batch = dice.between(1, 13),
           .trains = true,
           .masks_documents = dice.flip()},
          layout};
}

}  // namespace grappe::test
