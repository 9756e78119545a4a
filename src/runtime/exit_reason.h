// Why a worker process ended, as it tells whoever started it.
#pragma once

#include <string>

namespace grappe {

// If a machine's workers exit for different reasons, the kind furthest down this list is reported.
struct ExitReason {
  enum class Kind {
    none,
    paused,  // between steps, together with all others
    finished,
    interrupted,  // immediately, on its agent's order
    lost_peer,
    no_storage,  // a file could not be read or written
    crashed,
    corrupt,  // all workers exit, since one of them has computed wrongly
    failed,   // in a way that a restart would not fix
    bad_input,
  };
  Kind kind = Kind::none;
  std::string reason{};
  bool blames_device = false;  // for a crash

  bool is_orderly() const { return kind == Kind::paused || kind == Kind::finished; }
  // The worker is not at fault, so its state is sound.
  bool takes_snapshot() const {
    return kind == Kind::interrupted || kind == Kind::lost_peer || kind == Kind::no_storage ||
           kind == Kind::bad_input;
  }
  bool operator==(const ExitReason&) const = default;
};

// Call this from a catch block. Returns the exit reason for the current exception.
ExitReason exit_reason_of_exception(const std::string& worker_name);

}  // namespace grappe
