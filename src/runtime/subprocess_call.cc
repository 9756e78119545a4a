// The child leaves its result or its error in shared memory, and the parent polls for its exit.
#include "runtime/subprocess_call.h"

#include <thread>

#include "base/stopwatch.h"
#include "io/console.h"

namespace grappe {

SubprocessCall::SubprocessCall(const std::function<Json()>& function)
    : child_(ChildProcess::fork([&] {
        try {
          rendezvous_.put("answer", to_text(function()));
        } catch (const InputError& error) {
          rendezvous_.put("refusal", error.what());
        } catch (const std::exception& error) {
          rendezvous_.put("error", error.what());
        }
        return 0;
      })) {}

Json SubprocessCall::answer(double timeout_s) {
  const Stopwatch waited;
  while (!child_.status()) {
    if (waited.seconds() > timeout_s) fail("there was no answer in {:.0f} s", timeout_s);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (const auto answer = rendezvous_.find("answer")) return Json::parse(*answer);
  if (const auto refusal = rendezvous_.find("refusal")) throw InputError(*refusal);
  throw std::runtime_error(rendezvous_.find("error").value_or("the process that asked " +
                                                              describe_status(*child_.status())));
}

}  // namespace grappe
