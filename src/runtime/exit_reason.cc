// Maps each exception type to a kind of exit reason, by rethrowing the current exception.
#include "runtime/exit_reason.h"

#include "base/error.h"

namespace grappe {

ExitReason exit_reason_of_exception(const std::string& worker_name) {
  try {
    throw;
  } catch (const InputError& error) {
    return {ExitReason::Kind::bad_input, error.what()};
  } catch (const RunError& error) {
    return {ExitReason::Kind::failed, error.what()};
  } catch (const CorruptionError& error) {
    return {ExitReason::Kind::corrupt, error.what()};
  } catch (const DeviceError& error) {
    return {.kind = ExitReason::Kind::crashed,
            .reason = fmt::format("{} failed: {}", worker_name, error.what()),
            .blames_device = true};
  } catch (const PeerError& error) {
    return {ExitReason::Kind::lost_peer,
            fmt::format("{} is cut off: {}", worker_name, error.what())};
  } catch (const std::bad_alloc&) {
    return {ExitReason::Kind::crashed, worker_name + " ran out of memory"};
  } catch (const std::exception& error) {
    return {ExitReason::Kind::crashed, fmt::format("{} failed: {}", worker_name, error.what())};
  }
}

}  // namespace grappe
