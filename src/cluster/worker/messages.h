// Defines the messages between an agent and its workers. They are JSON only on the channel.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "base/json.h"
#include "checkpoint/snapshot_id.h"
#include "health/policies/straggler_detector.h"
#include "io/network.h"
#include "observe/outage.h"
#include "runtime/exit_reason.h"

namespace grappe {

// Tells a new worker who it is. The generation's rank assignment has the rest.
struct WorkerIdentity {
  int64_t generation = 0;
  size_t machine = 0;  // its index in the assignment
  int rank = 0;
  int device = -1;  // -1 for a worker that only saves a snapshot
  bool needs_self_test = false;
  double since_save_s = 0;
  NetworkInterface interface {};
  int handovers = 0;  // that follow on its channel
};

// A file that the agent hands to a new worker.
struct Handover {
  enum class Kind : uint8_t {
    assignment,
    source,        // the part of the source snapshot that this rank is likeliest to need
    state,         // the last worker's SharedState, which holds the source
    state_memory,  // likewise, but free to be overwritten
    buffer,        // for periodic snapshots
    scratch,
  };
  Kind kind = Kind::assignment;
  SnapshotId holds{};  // of a buffer; without parts if it is free
};

// From the agent to a running worker.
enum class AgentCommand : uint8_t {
  pause,                 // all workers, after their current step
  save_and_pause,        // likewise, with a checkpoint
  interrupt,             // take a just-in-time snapshot and exit, at once
  interrupt_after_save,  // likewise, as soon as no save is under way
};

// From a worker to its agent.
namespace messages {

struct Alive {};
struct SelfTestPassed {};
struct StateLoaded {};
// The snapshot's memory comes with it, as an open file.
struct SnapshotTaken {
  SnapshotPartId id;
};
// These two come with their memory too.
struct StateShared {
  int part = 0;
  int parts = 0;
};
struct BufferShared {};
struct ScratchShared {};
struct OlderSnapshotsObsolete {
  SnapshotId kept;
};
struct CheckpointSaved {
  int64_t step = 0;
};
struct DeviceFaulty {
  std::string reason;
};
struct StragglerFound {
  Straggler straggler;
};
struct FileUnreadable {
  std::string path;
  std::string reason;
};
struct OutageChanged {
  Outage outage{};
  std::string reason;  // empty: it has ended
};
struct SignalReceived {
  int number = 0;
};
struct Exiting {
  ExitReason reason;
};
// A worker's last message. The exit itself may never show, if closing a file hangs on its mount.
struct Exited {};

}  // namespace messages

using WorkerMessage =
    std::variant<messages::Alive, messages::SelfTestPassed, messages::StateLoaded,
                 messages::SnapshotTaken, messages::StateShared, messages::BufferShared,
                 messages::ScratchShared, messages::OlderSnapshotsObsolete,
                 messages::CheckpointSaved, messages::DeviceFaulty, messages::StragglerFound,
                 messages::FileUnreadable, messages::OutageChanged, messages::SignalReceived,
                 messages::Exiting, messages::Exited>;

Json encode_order(const WorkerIdentity& order);
WorkerIdentity decode_order(const Json& json);
Json encode_handover(const Handover& handover);
Handover decode_handover(const Json& json);
Json encode_message(const WorkerMessage& message);
WorkerMessage decode_message(const Json& json);

}  // namespace grappe
