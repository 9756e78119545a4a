// A plan travels as JSON, without its step time and its memory breakdown.
#include "plan/plan_text.h"

#include "base/json.h"

namespace grappe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Mesh, tensor, dp_shard, pipeline, dp_replicate, diloco, context,
                                   expert)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layout, mesh, shard, recompute, schedule, interleaving, exact,
                                   micro_batch, head_rows, type, recomputes_elementwise, offload,
                                   expert_chunks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(MemoryNeed, state_bytes, saved_bytes,
                                                offloaded_bytes, peak_bytes, machine_bytes,
                                                all_saved_bytes, has_narrow_state)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Plan, layout, memory, has_room_for_snapshot, takes_snapshots,
                                   has_room_for_more_work)

std::string encode_plan(const Plan& plan) { return to_text(plan); }

Plan decode_plan(const std::string& text) { return Json::parse(text).get<Plan>(); }

}  // namespace grappe
