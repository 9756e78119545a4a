// Draws the part of `grappe status --watch` that shows the run's history.
#pragma once

#include "observe/event_digest.h"
#include "observe/history.h"

namespace grappe::cli {

// Loss and throughput over the whole run as sparklines, and the latest incidents.
std::string trends_text(const History& history, const EventDigest& events);

}  // namespace grappe::cli
