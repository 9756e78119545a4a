#pragma once

#include "io/file.h"

// A blob in the hub's cache is named after its ETag, which is a hash of its bytes.

namespace grappe {

// By SHA-256, or by SHA-1 with or without Git's header. A tag of another form matches anything.
bool matches_tag(const File& file, const std::string& tag);

// Whether it is there and matches its name. It is read through only if it has changed since
// `checked_folder` last had a record of it.
bool is_sound_blob(const Path& blob, const Path& checked_folder);
void record_as_checked(const Path& blob, const Path& checked_folder);

}  // namespace grappe
