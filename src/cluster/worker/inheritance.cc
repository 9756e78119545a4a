// Each handover is one message, with an open file.
#include "cluster/worker/inheritance.h"

#include "base/error.h"
#include "cluster/worker/messages.h"

namespace grappe {

Inheritance receive_inheritance(Channel& from_agent, int handovers) {
  constexpr double kWaitSeconds = 600;
  Inheritance all;
  for (int received = 0; received < handovers; ++received) {
    std::optional<Channel::Message> message = from_agent.receive(kWaitSeconds);
    if (!message || !message->file) fail("it did not get its agent's files. Raise `ulimit -n`");
    const auto [kind, holds] = decode_handover(message->body);
    File& file = *message->file;
    switch (kind) {
      case Handover::Kind::assignment:
        all.assignment = decode_assignment(file.read_text_at(0, file.size())).value();
        break;
      case Handover::Kind::source: all.source_part = std::make_shared<File>(std::move(file)); break;
      case Handover::Kind::state:
      case Handover::Kind::state_memory:
        all.memory.state.emplace(std::move(file));
        all.memory.has_state = kind == Handover::Kind::state;
        break;
      case Handover::Kind::scratch: all.memory.scratch.emplace(std::move(file)); break;
      case Handover::Kind::buffer:
        all.memory.buffers.push_back(
            {std::move(file), holds.parts > 0 ? std::optional(holds) : std::nullopt});
        break;
    }
  }
  return all;
}

}  // namespace grappe
