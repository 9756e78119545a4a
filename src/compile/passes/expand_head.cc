// Computes the head in chunks of tokens. Each chunk's logits are overwritten by their gradient.
#include "compile/passes/program_passes.h"
#include "ir/step_values.h"

namespace grappe {
namespace {

class HeadExpander {
 public:
  HeadExpander(const Instruction& head, const Layout& layout, const Coordinates& at,
               Program& program)
      : head_(head),
        op_(head.op.as<ops::LossHead>()),
        layout_(layout),
        tensor_rank_(at.tensor),
        context_rank_(layout.context_rank(at)),
        program_(program),
        tokens_(head.inputs[0].shape.rows) {}

  void run() {
    using enum ops::LossHead::Loss;
    std::optional<View> token_weights;
    if (op_.loss == preference) {
      token_weights = score_pairs();
      if (head_.outputs.empty()) return;
    }
    for (const Range rows : chunks()) {
      const View logits = logits_of(rows);
      if (op_.loss == distillation) {
        distill(logits, rows);
      } else {
        cross_entropy_of(logits, rows, token_weights);
      }
      backward(logits, rows);
    }
  }

 private:
  void emit(const Op& op, std::vector<View> inputs, std::vector<View> outputs) {
    program_.instructions.push_back(
        {.op = op, .inputs = std::move(inputs), .outputs = std::move(outputs), .task = head_.task});
  }

  View x(Range rows) const { return head_.inputs[0].rows(rows); }
  View targets(Range rows) const { return head_.inputs[2].rows(rows.shifted(op_.first_token)); }
  const View& added_rows() const { return head_.inputs.back(); }
  int32_t first_added_column() const { return op_.first_added_id - op_.first_id; }

  std::vector<Range> chunks() const {
    const int64_t size = round_up(ceil_div(tokens_, ceil_div(tokens_, layout_.head_rows)), 8);
    std::vector<Range> all;
    for (int64_t first = 0; first < tokens_; first += size)
      all.push_back({first, std::min(tokens_, first + size)});
    return all;
  }

  View project(const View& hidden, const View& weight, Range rows) {
    const View logits = program_.temporary({rows.size(), weight.shape.rows}, hidden.type);
    emit(ops::Linear{}, {hidden, weight, targets(rows)}, {logits});
    return logits;
  }

  View logits_of(Range rows) {
    const View logits = project(x(rows), head_.inputs[1], rows);
    if (op_.has_added_rows())
      emit(ops::AddColumns{first_added_column()}, {project(x(rows), added_rows(), rows)}, {logits});
    return logits;
  }

  // Room for that many RowStats from each tensor rank.
  View new_stats(int64_t count) {
    return program_.temporary({layout_.mesh.tensor, count * kRowStatsFloats}, DType::f32);
  }
  View own_part(const View& stats) const { return stats.rows({tensor_rank_, tensor_rank_ + 1}); }

  void add_stats(const View& logits, Range rows, float temperature, const View& stats,
                 int64_t first) {
    const Range floats = Range{first, first + rows.size()}.scaled(kRowStatsFloats);
    emit(ops::SoftmaxStats{.first_id = op_.first_id, .temperature = temperature},
         {logits, targets(rows)}, {own_part(stats).elements(floats)});
  }

  void gather(const View& stats) {
    if (layout_.mesh.tensor > 1) emit(ops::AllGather{Group::tensor}, {own_part(stats)}, {stats});
  }

  // A token's gradient depends on its whole pair, so the logits are computed once more for that.
  View score_pairs() {
    const int64_t all_tokens = head_.inputs[2].shape.rows;
    const Range own = Range{0, tokens_}.shifted(op_.first_token);
    const View stats = new_stats(all_tokens);
    for (const Range rows : chunks())
      add_stats(logits_of(rows), rows, 1, stats, own.begin + rows.begin);
    if (layout_.mesh.context > 1) {
      const View by_token = own_part(stats).in_rows_of(kRowStatsFloats);
      emit(ops::AllGather{Group::context}, {by_token.rows(own)}, {by_token});
    }
    gather(stats);
    const View weights = program_.temporary({all_tokens, 1}, DType::f32);
    const int64_t first_token = program_.tasks[head_.task].micro_batch * all_tokens;
    emit(ops::PreferenceLoss{.beta = op_.preference.beta,
                             .counts_loss = op_.counts_loss && context_rank_ == 0},
         {head_.inputs[2], head_.inputs[3], head_.inputs[4], stats, program_.scalars()},
         {program_.totals(), weights,
          program_.stored(kMargins, first_token, {all_tokens, 1}, DType::f32)});
    return weights.rows(own);
  }

  void cross_entropy_of(const View& logits, Range rows, const std::optional<View>& token_weights) {
    std::vector inputs = {logits, targets(rows),
                          token_weights ? token_weights->rows(rows) : program_.scalars()};
    if (layout_.mesh.tensor > 1) {
      inputs.push_back(new_stats(rows.size()));
      add_stats(logits, rows, 1, inputs.back(), 0);
      gather(inputs.back());
    }
    std::vector outputs = {program_.totals()};
    if (!head_.outputs.empty()) outputs.push_back(logits);
    emit(ops::CrossEntropy{.first_id = op_.first_id,
                           .counts_loss = op_.counts_loss && !token_weights,
                           .weighs_tokens = token_weights.has_value()},
         inputs, outputs);
  }

  void distill(const View& logits, Range rows) {
    ops::DistillationLoss loss = op_.distillation;
    loss.first_id = op_.first_id;
    loss.counts_cross_entropy = op_.counts_loss;
    const View stats = new_stats(ops::DistillationLoss::kSoftmaxes * rows.size());
    add_stats(logits, rows, 1, stats, 0);
    add_stats(logits, rows, loss.temperature, stats, rows.size());
    const View teacher = project(head_.inputs[3].rows(rows), head_.inputs[4], rows);
    add_stats(teacher, rows, loss.temperature, stats, 2 * rows.size());
    gather(stats);
    emit(loss, {logits, teacher, targets(rows), stats, program_.scalars()},
         {program_.totals(), logits});
  }

  void backward(const View& dlogits, Range rows) {
    if (head_.outputs.empty()) return;
    View of_trained = dlogits;
    if (op_.has_added_rows()) {
      of_trained = program_.temporary({rows.size(), added_rows().shape.rows}, dlogits.type);
      emit(ops::TakeColumns{first_added_column()}, {dlogits}, {of_trained});
    }
    if (op_.gives_input_gradient) {
      const View dx = head_.outputs.front().rows(rows);
      emit(ops::LinearInputGradient{}, {dlogits, head_.inputs[1], targets(rows)}, {dx});
      if (op_.has_added_rows())
        emit(ops::LinearInputGradient{.accumulate = true},
             {of_trained, added_rows(), targets(rows)}, {dx});
    }
    if (op_.gives_weight_gradient)
      emit(ops::LinearWeightGradient{.accumulate = rows.begin > 0},
           {of_trained, x(rows), targets(rows)}, {head_.outputs.back()});
  }

  const Instruction& head_;
  const ops::LossHead& op_;
  const Layout& layout_;
  int64_t tensor_rank_;
  int context_rank_;
  Program& program_;
  int64_t tokens_;
};

}  // namespace

void expand_head(const Instruction& head, const Layout& layout, const Coordinates& at,
                 Program& program) {
  HeadExpander(head, layout, at, program).run();
}

}  // namespace grappe
