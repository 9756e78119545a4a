// Verifies the blobs in the Hugging Face cache. A blob is named after its ETag, which is a hash of
// its contents.
#pragma once

#include "io/file.h"

namespace grappe {

// The tag is a SHA-256, or a SHA-1 with or without Git's blob header. A tag of any other form
// matches every file.
bool matches_tag(const File& file, const std::string& tag);

// Whether the blob exists and matches its name. It is hashed only if it has changed since it was
// last recorded in `checked_folder`.
bool is_valid_blob(const Path& blob, const Path& checked_folder);
void record_as_checked(const Path& blob, const Path& checked_folder);

}  // namespace grappe
