// Of the data settings it keeps those that an evaluation needs.
#include "checkpoint/run_description.h"

#include "checkpoint/format_1.h"
#include "io/json_file.h"

namespace grappe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataSource, paths, weight, field, name)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataSection, eval, seq_len, encoding, field, prompt_field,
                                   completion_field, held_out, isolate, skip_broken, skips_overlong,
                                   holds_out_documents, template_time)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EvaluationDefaults::Phase, start, data)

namespace {

RunDescription description_in(const Json& json) {
  return {.id = json.at("id"),
          .evaluation_defaults = {.first = json.at("evaluation_defaults"),
                                  .later_phases = member_or(json, "later_phases", Json::array())}};
}

}  // namespace

const DataSection& EvaluationDefaults::at_step(int64_t step) const {
  const DataSection* found = &first;
  for (const Phase& phase : later_phases) {
    if (phase.start < step) found = &phase.data;
  }
  return *found;
}

std::string encode_run_description(const RunDescription& description) {
  const EvaluationDefaults& defaults = description.evaluation_defaults;
  Json json = {{"format_version", kRunDirectoryVersion},
               {"id", description.id},
               {"evaluation_defaults", defaults.first}};
  if (!defaults.later_phases.empty()) json["later_phases"] = defaults.later_phases;
  return to_text(json) + "\n";
}

RunDescription read_run_description(const Location& file) {
  const Json json = read_json_object(file);
  const Json& version = member(json, "format_version");
  return reading_json(file.string(), [&] {
    if (version == kRunDirectoryVersion) return description_in(json);
    if (version == format_1::kVersion && file.is_in_bucket())
      reject(
          "{} has format 1, which is read only on a file system. `grappe branch` copies a run from "
          "there to a bucket",
          file.string());
    if (version == format_1::kVersion)
      return format_1::read_run_description(json, file.path().parent_path());
    reject("{} has format version {}, and this Grappe reads up to version {}. Use a newer Grappe",
           file.path().parent_path().string(), to_text(version), kRunDirectoryVersion);
  });
}

}  // namespace grappe
