// Lets the data readers open hf:// addresses, which name data sets on the Hugging Face hub.
#pragma once

#include "data/read/corpus_files.h"
#include "interop/hub/repository.h"

namespace grappe {

// Relative paths start at `folder`. The result keeps a reference to `pins`.
DataLocations data_locations(const Path& folder, HubPins& pins);

}  // namespace grappe
