// Each file is one line of JSON, which is replaced atomically through the generation's fence.
#include "cluster/control/generation_files.h"

#include "checkpoint/format_1.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr const char* kAssignmentFile = "ranks.json";
constexpr const char* kLastAssignmentFile = "last-ranks.json";
constexpr const char* kFiguresFile = "figures.json";
constexpr const char* kTimelineFile = "timeline.json";
constexpr const char* kDamageFile = "damage.json";
constexpr const char* kSessionFile = "session.json";

std::string read_text(const WriteFence& fence, const char* name) {
  return (fence.folder() / name).read_if_there(kMaxJsonBytes);
}

// For files that are only shown. It is not an object if the file is missing or unreadable.
Json try_to_read(const WriteFence& fence, const char* name) {
  return Json::parse((fence.folder() / name).first_line(), nullptr, false);
}

void try_to_write(const WriteFence& fence, const char* name, const Json& value) {
  try {
    fence.write(fence.folder() / name, to_text(value));
  } catch (const std::exception&) {
    return;  // writing the metrics will hit the same error, and report it
  }
}

}  // namespace

void write_assignment(const WriteFence& fence, const RankAssignment& assignment) {
  if (!assignment.plan.empty())
    fence.write(fence.folder() / kLastAssignmentFile, encode(assignment));
  fence.write(fence.folder() / kAssignmentFile, encode(assignment));
}

std::optional<RankAssignment> read_last_assignment(const WriteFence& fence) {
  const std::string text = (fence.folder() / kLastAssignmentFile).first_line();
  return decode_assignment(text.empty() ? format_1::read_last_assignment(fence.folder().path())
                                        : text);
}

std::optional<RankAssignment> read_assignment(const WriteFence& fence) {
  return decode_assignment(read_text(fence, kAssignmentFile));
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(GenerationMetrics, generation, network, workers)

void write_generation_metrics(const WriteFence& fence, const GenerationMetrics& figures) {
  try_to_write(fence, kFiguresFile, figures);
}

GenerationMetrics read_generation_metrics(const WriteFence& fence, int64_t generation) {
  const Json json = try_to_read(fence, kFiguresFile);
  if (member(json, "generation") != generation) return {};
  return reading_json(kFiguresFile, [&] { return json.get<GenerationMetrics>(); });
}

void write_timeline(const WriteFence& fence, const Json& timeline) {
  try_to_write(fence, kTimelineFile, timeline);
}

Json read_timeline(const WriteFence& fence) {
  Json timeline = try_to_read(fence, kTimelineFile);
  return timeline.is_object() ? timeline : Json();
}

void write_damage(const WriteFence& fence, const DamageReport& report) {
  try_to_write(fence, kDamageFile, {{"step", report.step}, {"shard", report.shard}});
}

DamageReport read_damage(const WriteFence& fence) {
  const Json json = Json::parse(read_text(fence, kDamageFile), nullptr, false);
  return {member_or<int64_t>(json, "step", 0), member_or(json, "shard", 0)};
}

void write_session(const WriteFence& fence, const Session& session) {
  fence.write(fence.folder() / kSessionFile,
              to_text({{"began", session.began}, {"first_step", session.first_step}}));
}

Session read_session(const WriteFence& fence) {
  const Json json = Json::parse(read_text(fence, kSessionFile), nullptr, false);
  return {member_or(json, "began", 0.0), member_or<int64_t>(json, "first_step", 0)};
}

}  // namespace grappe
