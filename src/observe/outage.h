#pragma once

#include <array>
#include <map>
#include <string>

namespace grappe {

// What a machine can lack for a while. A run waits for these, and never ends over one.
enum class Outage { directory, data, checkpoint, logs, network, store };

constexpr std::array kOutageNames = {"directory", "data", "checkpoint", "logs", "network", "store"};

inline const char* name_of(Outage outage) { return kOutageNames.at(static_cast<size_t>(outage)); }

// Each with its reason.
using Problems = std::map<Outage, std::string>;

}  // namespace grappe
