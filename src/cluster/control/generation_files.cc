#include "cluster/control/generation_files.h"

#include "io/system.h"

namespace grappe {
namespace {

constexpr const char* kAssignmentFile = "roster.json";
constexpr const char* kLastAssignmentFile = "seating.json";
constexpr const char* kFiguresFile = "figures.json";
constexpr const char* kTimelineFile = "timeline.json";
constexpr const char* kSessionFile = "session.json";

std::string read_if_there(const Path& path) {
  try {
    return read_file(path, kMaxJsonBytes);
  } catch (const InputError&) {
    if (std::filesystem::exists(path)) throw;
    return "";
  }
}

void try_to_write(const Fence& fence, const char* name, const Json& value) {
  try {
    fence.write(fence.folder() / name, to_text(value));
  } catch (const std::exception&) {
    return;  // the metrics will meet the same trouble, and report it
  }
}

}  // namespace

void write_assignment(const Fence& fence, const RankAssignment& assignment) {
  if (!assignment.plan.empty())
    fence.write(fence.folder() / kLastAssignmentFile, encode(assignment));
  fence.write(fence.folder() / kAssignmentFile, encode(assignment));
}

std::optional<RankAssignment> read_last_assignment(const Fence& fence) {
  return decode_assignment(first_line(fence.folder() / kLastAssignmentFile));
}

std::optional<RankAssignment> read_assignment(const Fence& fence) {
  return decode_assignment(read_if_there(fence.folder() / kAssignmentFile));
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Figures, generation, network, workers)

void write_figures(const Fence& fence, const Figures& figures) {
  try_to_write(fence, kFiguresFile, figures);
}

Figures read_figures(const Fence& fence, int64_t generation) {
  const Json json = Json::parse(first_line(fence.folder() / kFiguresFile), nullptr, false);
  if (member(json, "generation") != generation) return {};
  return reading_json(kFiguresFile, [&] { return json.get<Figures>(); });
}

void write_timeline(const Fence& fence, const Json& timeline) {
  try_to_write(fence, kTimelineFile, timeline);
}

Json read_timeline(const Fence& fence) {
  Json timeline = Json::parse(first_line(fence.folder() / kTimelineFile), nullptr, false);
  return timeline.is_object() ? timeline : Json();
}

void write_session(const Fence& fence, const Session& session) {
  fence.write(fence.folder() / kSessionFile,
              to_text({{"began", session.began}, {"first_step", session.first_step}}));
}

Session read_session(const Fence& fence) {
  const Json json = Json::parse(read_if_there(fence.folder() / kSessionFile), nullptr, false);
  return {member_or(json, "began", 0.0), member_or<int64_t>(json, "first_step", 0)};
}

}  // namespace grappe
