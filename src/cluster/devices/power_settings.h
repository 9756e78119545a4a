#pragma once

#include "runtime/hardware.h"

namespace grappe {

// Rejects a [power] section that this machine's sensors cannot serve. The caller must have no other
// thread.
void check_power_settings(const PowerSection& power, const Hardware& hardware);

}  // namespace grappe
