// Parses and validates a TOML run file, together with the --set overrides of the command line.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/run_config.h"

namespace grappe {

constexpr int64_t kMaxRunFileBytes = 1'000'000;

// The table that settings.toml has besides the settings. It is ignored in a run file.
constexpr std::string_view kProvenanceTable = "provenance";

// `overrides` are the KEY=VALUE arguments of --set.
RunConfig parse_run_file(std::string_view text, const Path& path,
                         std::span<const std::string> overrides);
// If `folder` is given, relative paths are resolved as if the file were in that folder.
RunConfig load_run_file(const Path& path, std::span<const std::string> overrides,
                        const std::optional<Path>& folder = std::nullopt);

// Returns the VALUE of a --set argument as TOML. A value that does not parse is taken as a string,
// since shells strip quotes.
std::string override_value(const std::string& argument);

// For a command that needs no model and no data. run.dir is the working folder.
RunConfig settings_without_run(std::span<const std::string> overrides);

// Every key, as "section.name".
std::vector<std::string> run_file_keys();

// Throws InputError if `written` is a URL and not a local path.
void reject_url(std::string_view written);

// Resolves a path as the user wrote it: `~/` is the home folder, and others start at `folder`.
Path resolve_path(const Path& folder, std::string_view written);
// The same, and it also takes an s3:// URL.
Path resolve_location(const Path& folder, std::string_view written);
// For a command's argument, which may be a path or an s3:// URL. Rejects any other URL.
Path checked_location(const std::string& written);

}  // namespace grappe
