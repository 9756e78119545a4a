// Both ends are the same program, so a message is simply its index and its fields in order.
#include "cluster/worker/messages.h"

#include <tuple>

namespace grappe {
namespace {

// References to the fields of each kind, for reading and for writing.
auto fields_of(WorkerIdentity& x) {
  return std::tie(x.generation, x.machine, x.rank, x.device, x.needs_self_test, x.since_save_s,
                  x.interface.name, x.interface.ip, x.handovers);
}
auto fields_of(SnapshotId& x) {
  return std::tie(x.generation, x.step, x.is_just_in_time, x.parts, x.is_verified);
}
auto fields_of(messages::SnapshotTaken& x) {
  return std::tuple_cat(fields_of(x.id.set), std::tie(x.id.part));
}
auto fields_of(Handover& x) { return std::tuple_cat(std::tie(x.kind), fields_of(x.holds)); }
auto fields_of(messages::StateShared& x) { return std::tie(x.part, x.parts); }
auto fields_of(messages::OlderSnapshotsObsolete& x) { return fields_of(x.kept); }
auto fields_of(messages::CheckpointSaved& x) { return std::tie(x.step); }
auto fields_of(messages::DeviceFaulty& x) { return std::tie(x.reason); }
auto fields_of(messages::StragglerFound& x) {
  return std::tie(x.straggler.rank, x.straggler.slowness, x.straggler.slowdown);
}
auto fields_of(messages::FileUnreadable& x) { return std::tie(x.path, x.reason); }
auto fields_of(messages::OutageChanged& x) { return std::tie(x.outage, x.reason); }
auto fields_of(messages::SignalReceived& x) { return std::tie(x.number); }
auto fields_of(messages::Exiting& x) {
  return std::tie(x.reason.kind, x.reason.reason, x.reason.blames_device);
}
template <class Empty>
  requires std::is_empty_v<Empty>
auto fields_of(Empty& /*x*/) {
  return std::tie();
}

template <class T>
Json write_fields(T value) {
  Json array = Json::array();
  std::apply([&](const auto&... field) { (array.push_back(field), ...); }, fields_of(value));
  return array;
}

template <class T>
T read_fields(const Json& array) {
  T value{};
  size_t index = 0;
  std::apply([&](auto&... field) { (array.at(index++).get_to(field), ...); }, fields_of(value));
  return value;
}

template <size_t kIndex = 0>
WorkerMessage read_message(size_t kind, const Json& fields) {
  if constexpr (kIndex + 1 < std::variant_size_v<WorkerMessage>) {
    if (kind != kIndex) return read_message<kIndex + 1>(kind, fields);
  }
  return read_fields<std::variant_alternative_t<kIndex, WorkerMessage>>(fields);
}

}  // namespace

Json encode_order(const WorkerIdentity& order) { return write_fields(order); }

WorkerIdentity decode_order(const Json& json) { return read_fields<WorkerIdentity>(json); }

Json encode_handover(const Handover& handover) { return write_fields(handover); }
Handover decode_handover(const Json& json) { return read_fields<Handover>(json); }

Json encode_message(const WorkerMessage& message) {
  return {{"kind", message.index()},
          {"fields", std::visit([](const auto& each) { return write_fields(each); }, message)}};
}

WorkerMessage decode_message(const Json& json) {
  return read_message(json.at("kind"), json.at("fields"));
}

}  // namespace grappe
