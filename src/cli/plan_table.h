// Formats the result of `grappe plan` as tables for people.
#pragma once

#include "base/json.h"

namespace grappe::cli {

// `plans` is what `grappe plan --json` prints.
std::string plan_table(const Json& plans);

}  // namespace grappe::cli
