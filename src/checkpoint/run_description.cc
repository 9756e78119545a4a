// Of the data settings it keeps those that an evaluation needs.
#include "checkpoint/run_description.h"

#include "checkpoint/format_1.h"
#include "io/json_file.h"

namespace grappe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataSource, paths, weight, field, name)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataSection, eval, seq_len, encoding, field, prompt_field,
                                   completion_field, held_out, isolate, skip_broken, skips_overlong,
                                   holds_out_documents, template_time)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunDescription, id, evaluation_defaults)

std::string encode_run_description(const RunDescription& description) {
  Json json = description;
  json["format_version"] = kRunDirectoryVersion;
  return to_text(json) + "\n";
}

RunDescription read_run_description(const Location& file) {
  const Json json = read_json_object(file);
  const Json& version = member(json, "format_version");
  return reading_json(file.string(), [&] {
    if (version == kRunDirectoryVersion) return json.get<RunDescription>();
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
