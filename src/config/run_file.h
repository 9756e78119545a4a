#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/run_config.h"

namespace grappe {

constexpr int64_t kMaxRunFileBytes = 1'000'000;

// What settings.toml says beside the settings. A run file may keep it.
constexpr std::string_view kProvenanceTable = "provenance";

// `overrides` are the KEY=VALUE arguments of --set.
RunConfig parse_run_file(std::string_view text, const Path& path,
                         std::span<const std::string> overrides);
// As if the file lay in `folder`, where that is given.
RunConfig load_run_file(const Path& path, std::span<const std::string> overrides,
                        const std::optional<Path>& folder = std::nullopt);

// The VALUE of such an argument as TOML. What does not parse is plain text: a shell strips quotes.
std::string override_value(const std::string& argument);

// For a command that needs no model and no data. run.dir is the working folder.
RunConfig settings_without_run(std::span<const std::string> overrides);

// Every key, as "section.name".
std::vector<std::string> run_file_keys();

// A URL is never a local path.
void reject_url(std::string_view written);

// Resolves a path as the user wrote it: `~/` is the home folder, and others start at `folder`.
Path resolve_path(const Path& folder, std::string_view written);

}  // namespace grappe
