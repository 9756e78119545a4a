// Serialises a plan, so that the leader can send it to the other machines.
#pragma once

#include <string>

#include "plan/choose_layout.h"

namespace grappe {

std::string encode_plan(const Plan& plan);
Plan decode_plan(const std::string& text);

}  // namespace grappe
