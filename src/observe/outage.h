// Names the resources that a machine can lose temporarily.
#pragma once

#include <array>
#include <map>
#include <string>

namespace grappe {

// A run waits for an outage to end, and never fails because of one.
enum class Outage { directory, data, checkpoint, logs, network, store };

constexpr std::array kOutageNames = {"directory", "data", "checkpoint", "logs", "network", "store"};

inline const char* name_of(Outage outage) { return kOutageNames.at(static_cast<size_t>(outage)); }

// The current outages, each with its reason.
using Problems = std::map<Outage, std::string>;

}  // namespace grappe
