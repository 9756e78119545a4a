// Tests that the IR verifier catches injected faults, and that an incomplete op definition fails
// its C++ concept.
#include <gmock/gmock.h>

#include <algorithm>
#include <compare>
#include <string>
#include <string_view>

#include "compile/passes/graph_passes.h"
#include "ir/verifier.h"
#include "plan/rank_plan.h"
#include "support/samples.h"

namespace grappe::test {
namespace {

auto is_refused_with(const std::string& text) {
  return testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr(text));
}

// Returns the graph of one of two tensor-parallel ranks, with its backward pass.
Graph sound_graph() {
  Graph graph = loss_graph({tiny_model()}, {.sequences = 2, .seq_len = 6});
  graph = shard_tensors(graph, 2, 1);
  differentiate(graph, {{.optimizer = adamw()}});
  verify(graph, "nothing");
  return graph;
}

template <class Definition>
Node& first(Graph& graph) {
  return *std::ranges::find_if(graph.nodes,
                               [](const Node& node) { return node.op.is<Definition>(); });
}

TEST(Verifier, CatchesAWrongShapeInAnyActivation) {
  const Graph sound = sound_graph();
  for (const Node& node : sound.nodes) {
    for (const ValueId output : node.outputs) {
      if (!sound.values[output].is_activation()) continue;
      Graph graph = sound;
      graph.values[output].shape.columns += 2;
      EXPECT_THAT([&] { verify(graph, "a pass"); }, is_refused_with("wrong shape"))
          << node.op.name();
    }
  }
}

TEST(Verifier, CatchesAWrongTypeInAnyOutput) {
  const Graph sound = sound_graph();
  for (const Node& node : sound.nodes) {
    for (const ValueId output : node.outputs) {
      Graph graph = sound;
      graph.values[output].type = DType::bf16;
      EXPECT_THAT([&] { verify(graph, "a pass"); }, is_refused_with("wrong type"))
          << node.op.name();
    }
  }
}

TEST(Verifier, CatchesAWrongPlacement) {
  Graph graph = sound_graph();
  graph.values[first<ops::SwiGlu>(graph).outputs[0]].placements.tensor = Placement::replicated;
  EXPECT_THAT(
      [&] { verify(graph, "a pass"); },
      is_refused_with("after a pass, in block 1: swiglu: output 0 has the wrong placement"));

  // A missing sum over the ranks. With zero tokens, the shapes do not reveal it.
  graph = loss_graph({tiny_model()}, {.sequences = 0});
  graph = shard_tensors(graph, 2, 0);
  first<ops::RmsNorm>(graph).inputs[0] = first<ops::ReduceScatter>(graph).inputs[0];
  EXPECT_THAT([&] { verify(graph, "a pass"); },
              is_refused_with("it is partial, and must be split by rows"));
}

TEST(Verifier, CatchesAValueThatIsReadTooEarly) {
  Graph graph = sound_graph();
  std::swap(first<ops::Rope>(graph), first<ops::Attention>(graph));
  EXPECT_THAT([&] { verify(graph, "a pass"); },
              is_refused_with("attention reads a value that nothing has written"));
}

TEST(Verifier, CatchesFaultsInAProgram) {
  const Workload work{.model = tiny_model(), .seq_len = 6, .batch = 4, .optimizer = adamw()};
  const Program sound =
      plan_rank(work, {.mesh = {.dp_replicate = 2}}, 0).programs.at(ProgramKind::train);
  const auto expect_refused = [&](std::string_view op, const std::string& text, const auto& plant) {
    Program program = sound;
    plant(*std::ranges::find(program.instructions, op,
                             [](const Instruction& each) { return each.op.name(); }));
    EXPECT_THAT([&] { verify(program, "a pass"); }, is_refused_with(text));
  };
  expect_refused("linear", "linear: y has the wrong shape",
                 [](Instruction& x) { --x.outputs[0].shape.rows; });
  expect_refused("adamw", "second moment has the wrong type",
                 [](Instruction& x) { x.outputs[2].type = DType::bf16; });
  expect_refused("swiglu", "too many operands",
                 [](Instruction& x) { x.inputs.push_back(x.inputs[0]); });
  expect_refused("rope", "beyond a buffer", [](Instruction& x) { ++x.outputs[0].offset; });
  expect_refused("wait", "not under way on another stream",
                 [](Instruction& x) { x.op = ops::Wait{0}; });
}

// Every test that trains or plans a rank goes through this default.
TEST(Verifier, TheCompilerRunsItAfterItsPasses) {
  // The weights get their parameter group's type only once the graph is unrolled.
  const Compiler compiler(loss_graph({tiny_model()}, {.type = DType::bf16}), {{.type = DType::f32}},
                          {}, 0);
  EXPECT_THAT([&] { compiler.forward(1); }, is_refused_with("the program is invalid after unroll"));
}

// The parts of an op definition, from which ops are built with all parts and with each one missing.
struct Declared {
  static void declare(Signature& /*signature*/) {}
  auto operator<=>(const Declared&) const = default;
};
struct Costed {
  static Cost cost(const OperandTypes& /*operands*/) { return {}; }
  auto operator<=>(const Costed&) const = default;
};
struct Sharded {
  static ShardingRule shard(ShardingContext& /*context*/) { return {}; }
  auto operator<=>(const Sharded&) const = default;
};
struct Differentiated {
  static void backward(BackwardContext& /*pass*/) {}
  auto operator<=>(const Differentiated&) const = default;
};
struct Incomparable {};

template <class... Parts>
struct LayerOf : Parts... {
  static constexpr std::string_view kName = "layer";
  static constexpr OpRole kRole = OpRole::layer;
  auto operator<=>(const LayerOf&) const = default;
};

static_assert(OpDefinition<LayerOf<Declared, Costed, Sharded, Differentiated>>);
static_assert(!OpDefinition<LayerOf<Costed, Sharded, Differentiated>>);
static_assert(!OpDefinition<LayerOf<Declared, Sharded, Differentiated>>);
static_assert(!OpDefinition<LayerOf<Declared, Costed, Differentiated>>);
static_assert(!OpDefinition<LayerOf<Declared, Costed, Sharded>>);
static_assert(!OpDefinition<LayerOf<Declared, Costed, Sharded, Differentiated, Incomparable>>);

}  // namespace

}  // namespace grappe::test
