// Tests attention plans against the real cuDNN, without a GPU. cuDNN runs its heuristics, compiles
// each kernel, and reports the workspace that it needs.

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <set>

#include "backend/binding.h"
#include "backend/cuda/fused_attention.h"
#include "base/text.h"
#include "config/run_file.h"
#include "io/system.h"
#include "models/config_json.h"
#include "plan/slow_paths.h"
#include "support/samples.h"

namespace grappe::test {
namespace {

struct Gpu {
  std::string name;
  int sm_version;
  int multiprocessors;
  int shared_memory_bytes;
  int64_t memory_gb;

  GpuKind kind() const { return {sm_version, multiprocessors, memory_gb * 1'000'000'000}; }

  std::string properties() const {
    return to_text({{"deviceVer", 10 * sm_version},
                    {"deviceName", "NVIDIA"},
                    {"multiProcessorCount", multiprocessors},
                    {"totalGlobalMem", kind().memory_bytes},
                    {"maxSharedMemoryPerBlockOptin", shared_memory_bytes},
                    {"maxSharedMemoryPerBlock", 48 << 10},
                    {"reservedSharedMemoryPerBlock", 1 << 10},
                    {"l2CacheSize", 40 << 20},
                    {"warpSize", 32},
                    {"maxRegistersPerSM", 1 << 16},
                    {"regsPerBlock", 1 << 16},
                    {"maxCtasPerSM", 32},
                    {"maxThreadsPerBlock", 1024},
                    {"maxThreadsPerSM", 2048},
                    {"maxBlockSize", {1024, 1024, 64}},
                    {"maxGridSize", {INT32_MAX, 65535, 65535}},
                    {"smClockRateKHz", 1'500'000},
                    {"memClockRateKHz", 1'500'000},
                    {"supportCoopLaunch", 1},
                    {"pciDeviceId", 0},
                    {"isTccDriver", 0},
                    {"cudaDeviceId", 0},
                    {"driverVer", CUDART_VERSION}});
  }
};

std::vector<Gpu> gpus() {
  return {{"A100", 80, 108, 163 << 10, 84},
          {"H100", 90, 132, 227 << 10, 84},
          {"B200", 100, 148, 227 << 10, 190},
          {"Rtx5090", 120, 170, 99 << 10, 33}};
}

int& described_sm_version() {
  static int version = 0;
  return version;
}

}  // namespace
}  // namespace grappe::test

// cuDNN's frontend always asks the CUDA runtime for the GPU, whatever it was told. These functions
// answer in place of the runtime.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  properties->major = grappe::test::described_sm_version() / 10;
  properties->minor = grappe::test::described_sm_version() % 10;
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace grappe::test {
namespace {

class RealCudnn : public testing::TestWithParam<Gpu> {
 protected:
  // cuDNN loads the driver by name, and so finds the stand-in that is loaded here.
  RealCudnn() {
    if (::dlopen(GRAPPE_STAND_IN_DRIVER, RTLD_NOW) == nullptr) fail("{}", ::dlerror());
    described_sm_version() = GetParam().sm_version;
    cudnn_.emplace(GetParam().properties());
  }

  static bool has_ragged_kernels() {
    return GetParam().sm_version == 90 || GetParam().sm_version == 100;
  }

  void expect_built(const AttentionPlan& plan, bool is_common = true) {
    const AttentionShape& shape = plan.shape;
    if (!plan.uses_cudnn() || !built_.insert(shape).second) return;
    SCOPED_TRACE(fmt::format(
        "{} x {} tokens, heads {}/{}/{}, backward {}, deterministic {}, form {}", shape.sequences,
        shape.length, shape.heads.query, shape.heads.key_value, shape.heads.size, shape.is_backward,
        shape.is_deterministic, static_cast<int>(plan.form)));
    const cuda::Cudnn::Built built = cudnn_->build(cuda::attention_graph(plan));
    EXPECT_NE(built.plan, nullptr) << fmt::format("{:.200}", built.refusal);
    const int64_t most_bytes = built.workspace_bytes;
    EXPECT_LE(most_bytes, plan.library_bytes());
    // The plan must not reserve much more memory than is needed, either.
    EXPECT_TRUE(!is_common || plan.library_bytes() <= 2 * most_bytes + 150'000'000)
        << plan.library_bytes() << " are planned, and " << most_bytes << " needed";
  }

  // Builds the forward and backward passes, as training, audits and exact mode request them.
  void expect_all_built(AttentionShape shape) {
    for (const auto& [is_backward, is_deterministic] :
         {std::pair(false, false), {true, false}, {true, true}}) {
      shape.is_backward = is_backward;
      shape.is_deterministic = is_deterministic;
      const AttentionPlan plan = plan_attention(shape, GetParam().kind());
      EXPECT_NE(plan.form, AttentionForm::matmuls) << plan.slow_cause;
      expect_built(plan);
    }
  }

  std::optional<cuda::Cudnn> cudnn_;

 private:
  std::set<AttentionShape> built_;
};

Workload workload_of(const RunConfig& config) {
  const bool is_smollm = config.model.from.starts_with("HuggingFaceTB/SmolLM2-135M");
  if (!is_smollm && !config.model.from.empty()) fail("give the sizes of {}", config.model.from);
  Json json = is_smollm ? Json{{"hidden_size", 576},
                               {"intermediate_size", 1536},
                               {"num_attention_heads", 9},
                               {"num_key_value_heads", 3}}
                        : Json::parse(config.model.config_json);
  json.update({{"num_hidden_layers", 1}, {"vocab_size", 257}});
  return {.model = read_model_config(merge_model_json(nullptr, json, "config"), "config"),
          .seq_len = config.data.seq_len,
          .batch = config.train.batch,
          .optimizer = adamw(),
          .masks_documents = config.data.isolate};
}

// Builds one layer of each example, with the micro-batch that fits one GPU. The largest models use
// tensor degree 8.
TEST_P(RealCudnn, BuildsWhatTheExamplesAskFor) {
  for (const auto& example : std::filesystem::directory_iterator(GRAPPE_SOURCE "/examples")) {
    if (example.path().extension() != ".toml") continue;
    SCOPED_TRACE(example.path().filename());
    const RunConfig config = load_run_file(example, {});
    Workload work = workload_of(config);
    work.masks_documents |= example.path().filename() == "finetune.toml";  // it has records
    const int64_t most = std::max<int64_t>(1, 32768 / work.seq_len);
    const Layout layout{.mesh = {.tensor = work.model.attention().heads.query >= 64 ? 8 : 1},
                        .micro_batch = static_cast<int>(std::min(work.batch, most)),
                        .type = DType::bf16};
    const Program program = plan_rank(work, layout, 0).programs.at(ProgramKind::train);
    const auto forward = std::ranges::find_if(
        program.instructions, [](const Instruction& each) { return each.op.is<ops::Attention>(); });
    const AttentionShape shape = AttentionShape::of(to_launch(program, *forward, {}));
    EXPECT_EQ(std::vector{shape}, attention_shapes(work, layout));
    expect_all_built(shape);
    AttentionShape backward = shape;
    backward.is_backward = true;
    const bool may_lack_kernel = shape.masks_documents || shape.heads.size > 128;
    EXPECT_TRUE(may_lack_kernel || plan_attention(backward, GetParam().kind()).uses_cudnn());
  }
}

// Most published models have head size 64 or 128, and 1 to 16 query heads per KV head.
TEST_P(RealCudnn, BuildsPackedRecordsForTheFamilies) {
  for (const auto& [heads, sequences, length] : {
           std::tuple(Heads{14, 2, 64}, 4, 4096),  // Qwen2.5-0.5B
           {{32, 32, 64}, 2, 5001},                // SmolLM2-1.7B, at an odd length
           {{16, 8, 128}, 4, 4096},                // Qwen3-0.6B
           {{32, 8, 128}, 1, 8192},                // Llama 3 8B, Mistral 7B
       }) {
    AttentionShape shape{
        .heads = heads, .sequences = sequences, .length = length, .masks_documents = true};
    expect_all_built(shape);
    shape.is_backward = true;
    EXPECT_EQ(plan_attention(shape, GetParam().kind()).uses_cudnn(), has_ragged_kernels());
  }
}

TEST_P(RealCudnn, BuildsWindowsAndLatentHeads) {
  for (const bool masks_documents : {false, true}) {
    // gpt-oss
    expect_all_built(
        {.heads = {64, 8, 64}, .length = 4096, .masks_documents = masks_documents, .window = 128});
    // DeepSeek V3, whose values are padded to the size of its keys
    expect_all_built({.heads = {16, 16, 192}, .length = 4096, .masks_documents = masks_documents});
  }
}

// With heads of 256, only Hopper has a backward pass.
TEST_P(RealCudnn, BuildsGemmaPhiOlmoAndQwen3Point5) {
  for (const auto& [heads, window, masks_documents] : {
           std::tuple(Heads{4, 1, 256}, 512, false),  // Gemma 3 1B
           {{8, 2, 256}, 0, true},                    // Qwen3.5, and Gemma's global layers
           {{32, 32, 96}, 2047, false},               // Phi-3 mini
           {{32, 8, 128}, 4096, false},               // Mistral 7B, and Olmo 3 32B
       }) {
    expect_all_built({.heads = heads,
                      .length = window == 4096 ? 8192 : 4096,
                      .masks_documents = masks_documents,
                      .window = window});
  }
}

TEST_P(RealCudnn, BuildsOddAndLongShapes) {
  expect_all_built({.heads = {14, 2, 64}, .sequences = 3, .length = 1001});
  expect_all_built({.heads = {3, 3, 72}, .sequences = 2, .length = 99});
  expect_all_built({.heads = {2, 1, 8}, .sequences = 2, .length = 7});
  expect_all_built({.heads = {4, 2, 256}, .length = 512});
  expect_all_built({.heads = {32, 8, 128}, .length = 65536});
  expect_all_built({.heads = {32, 8, 128}, .length = 32768, .masks_documents = true});
}

TEST_P(RealCudnn, BuildsDrawnShapes) {
  Dice dice(GetParam().sm_version);
  for (int64_t draws = parse_integer(environment("GRAPPE_DRAWS")).value_or(4); draws > 0; --draws) {
    const int32_t key_heads = dice.between(1, 4);
    const bool is_backward = dice.between(0, 3) > 0;
    const AttentionShape shape{
        .heads = {key_heads * dice.one_of({1, 2, 7}), key_heads, 8 * dice.between(1, 16)},
        .sequences = dice.between(1, 9),
        .length = dice.between(2, dice.one_of({200, 3000, 9000})),
        .is_backward = is_backward,
        .is_deterministic = is_backward && dice.flip(),
        .masks_documents = dice.flip()};
    const AttentionPlan plan = plan_attention(shape, GetParam().kind());
    EXPECT_NE(plan.form, AttentionForm::matmuls);
    expect_built(plan, false);
  }
}

// Shows that these tests can fail.
TEST_P(RealCudnn, RefusesWhatThePlanAvoids) {
  const GpuKind hopper = gpus()[1].kind();
  const AttentionPlan wide =
      plan_attention({.heads = {4, 2, 256}, .length = 512, .is_backward = true}, hopper);
  EXPECT_EQ(cudnn_->build(cuda::attention_graph(wide)).plan != nullptr,
            GetParam().sm_version == 90);
}

INSTANTIATE_TEST_SUITE_P(Gpus, RealCudnn, testing::ValuesIn(gpus()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace grappe::test
