// Finds the changes by comparing the machines' current problems with those of the last update.
#include "cluster/control/outage_log.h"

#include "base/text.h"

namespace grappe {

OutageStatus OutageLog::details_of(Outage outage, const Entry& entry) {
  return {.of = name_of(outage),
          .reason = entry.reason,
          .hosts = entry.hosts,
          .machines = entry.machines,
          .seconds = std::round(entry.age.seconds() * 10) / 10};
}

std::vector<OutageLog::Change> OutageLog::update(
    std::span<const std::pair<std::string, Problems>> machines) {
  constexpr size_t kMaxHosts = 8;
  std::map<Outage, Entry> current;
  for (const auto& [host, problems] : machines) {
    for (const auto& [outage, reason] : problems) {
      Entry& entry = current.try_emplace(outage, Entry{reason}).first->second;
      ++entry.machines;
      if (entry.hosts.size() < kMaxHosts) entry.hosts.push_back(host);
    }
  }
  std::vector<Change> changes;
  for (auto& [outage, entry] : current) {
    if (const auto known = entries_.extract(outage)) {
      entry.age = known.mapped().age;
    } else {
      changes.push_back({.outage = outage, .begins = true, .details = details_of(outage, entry)});
    }
  }
  // The outages that go on have been extracted, so the remaining ones have ended.
  const std::map<Outage, Entry> ended = std::exchange(entries_, current);
  for (const auto& [outage, entry] : ended)
    changes.push_back({.outage = outage, .begins = false, .details = details_of(outage, entry)});
  return changes;
}

std::vector<OutageStatus> OutageLog::describe() const {
  std::vector<OutageStatus> all;
  all.reserve(entries_.size());
  for (const auto& [outage, entry] : entries_) all.push_back(details_of(outage, entry));
  return all;
}

std::string describe(const OutageLog::Change& change) {
  struct Words {
    const char* meanwhile;
    const char* end;
  };
  constexpr std::array<Words, kOutageNames.size()> kWords = {{
      {"The state stays in memory until the run directory is back", "the run directory is back"},
      {"This machine cannot train until that is back", "the data is back"},
      {"The state stays in memory, and the save is tried again", "checkpoints are written again"},
      {"The logs stay in memory, and are written later", "the logs are written again"},
      {"This machine stands by with the state that it holds", "the leader is within reach again"},
      {"No failure can be recovered from until it is back", "the store answers again"},
  }};
  const Words& words = kWords.at(static_cast<size_t>(change.outage));
  if (!change.begins)
    return fmt::format("{}, after {}", words.end, format_duration(change.details.seconds));
  return fmt::format("warning: {}. {}", change.details.reason, words.meanwhile);
}

}  // namespace grappe
