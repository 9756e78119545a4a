#pragma once

#include "data/read/corpus_files.h"
#include "interop/hub/repository.h"

namespace grappe {

// Paths start at `folder`, and hf:// addresses lead to the hub. The result refers to `pins`.
DataPlaces data_places(const Path& folder, HubPins& pins);

}  // namespace grappe
