#pragma once

#include "io/file.h"

namespace grappe {

// $GRAPPE_CACHE, or grappe/ in the user's cache folder.
Path cache_folder();

// This user's own folder of that name in `parent`. It is made if need be, and nobody else can enter
// it.
Path private_folder(const Path& parent, std::string_view name);

// Changes whenever the file is written or replaced.
std::string file_stamp(const Path& file);

}  // namespace grappe
