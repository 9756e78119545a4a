// Locates the user's cache folder, and stamps files so that stale cache entries are not used.
#pragma once

#include "io/location.h"

namespace grappe {

// $GRAPPE_CACHE, or grappe/ in the user's cache folder.
Path cache_folder();

// Returns this user's own folder of that name in `parent`, and creates it if needed. No other user
// can enter it.
Path private_folder(const Path& parent, std::string_view name);
// The same path, without making the folder or checking it.
Path private_folder_path(const Path& parent, std::string_view name);

// Returns a string that changes whenever the file is written or replaced.
std::string file_stamp(const Location& location);

}  // namespace grappe
