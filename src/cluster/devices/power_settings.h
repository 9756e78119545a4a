// Checks at start-up that this machine has the sensors and rights that the [power] section needs.
#pragma once

#include "runtime/hardware.h"

namespace grappe {

// Rejects settings that cannot be served. The caller must have no other thread, since this forks.
void check_power_settings(const PowerSection& power, const WorkerSetup& hardware);

}  // namespace grappe
