#include "plan/plan_text.h"

#include "base/json.h"

namespace grappe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layout, tensor, shard_group, pipeline, replicas, shard,
                                   recompute, schedule, exact, apart, micro_batch, head_rows, type,
                                   recomputes_elementwise, audits_deterministically)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MemoryNeed, state_bytes, peak_bytes, machine_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Plan, layout, memory, has_room_for_copy, takes_snapshots,
                                   has_room_for_more_work)

std::string encode_plan(const Plan& plan) { return to_text(plan); }

Plan decode_plan(const std::string& text) { return Json::parse(text).get<Plan>(); }

}  // namespace grappe
