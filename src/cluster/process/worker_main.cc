#include "cluster/process/worker_main.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "cluster/generation_files.h"
#include "cluster/peers/peer_client.h"
#include "cluster/peers/vault.h"
#include "cluster/planner.h"
#include "cluster/process/trace_files.h"
#include "cluster/process/worker_desk.h"
#include "comm/tcp/tcp_transport.h"
#include "health/verify/known_answers.h"
#include "train/checkpoint_saver.h"
#include "train/training_loop.h"

namespace grappe {
namespace {

Roster roster_of(const RunDirectory& directory, int64_t generation) {
  std::optional<Roster> roster = read_roster(directory.fence(generation));
  if (!roster) throw PeerError("a later generation has the run directory");
  return std::move(*roster);
}

// From a catch block. To a live run, no error of the storage is bad input or a crash.
Ending ending_of_worker(const std::string& name, const RunDirectory& directory, AgentLink& link) {
  try {
    throw;
  } catch (const std::exception& error) {
    // The leader has just found it whole, and will look again.
    const bool seems_damaged = dynamic_cast<const DamagedCheckpoint*>(&error) != nullptr;
    if (!seems_damaged && !is_storage_error(error)) return ending_by_error(name);
    const auto* fault = dynamic_cast<const StorageFault*>(&error);
    if (fault != nullptr && !fault->path.native().starts_with((directory.path() / "").native()))
      link.send({{"kind", "unreadable"}, {"path", fault->path}, {"reason", error.what()}});
    return {Ending::Kind::no_storage, fmt::format("{}: {}", name, error.what())};
  }
}

class TrainingWorker : public Supervisor {
 public:
  TrainingWorker(const Inheritance& inheritance, const Json& order, AgentLink& link)
      : run_(inheritance.run),
        machine_(inheritance.hardware),
        link_(link),
        gauges_(inheritance.gauges),
        since_save_s_(order.at("since_save_s")),
        rank_(order.at("rank")),
        device_(order.at("device")),
        owes_self_test_(order.at("self_test") == true && run_.config.health.self_test),
        interface_{order.at("interface"), order.at("ip")},
        roster_(link.pulse()->waiting(
            [&] { return roster_of(run_.directory, order.at("generation")); })),
        seat_(roster_.seats.at(order.at("seat"))),
        peers_(inheritance.secret, interface_, run_.config.cluster.timeout_s),
        desk_(link, roster_, run_.directory.fence(roster_.generation), interface_) {}

  void work() {
    link_.pulse()->is_saving = roster_.plan.empty();
    const std::vector<std::shared_ptr<const Readable>> copies = open_copies();
    Assignment assignment{.generation = roster_.generation,
                          .record = run_.record,
                          .step = roster_.step,
                          .saved_step = roster_.directive.saved_step,
                          .since_save_s = since_save_s_,
                          .shares_directory = roster_.seats.size() > 1};
    assignment.record["numerics"] = Json::parse(roster_.directive.choices);
    if (!copies.empty())
      assignment.recent = link_.pulse()->waiting([&] { return recent_steps_of(*copies.front()); });
    if (roster_.plan.empty()) {
      link_.pulse()->waiting([&] { save_copies(run_.config, run_.directory, assignment, copies); });
      on_saved(roster_.step);
      return leave(false);
    }
    assignment.plan = decode_plan(roster_.plan);
    assignment.state = link_.pulse()->waiting([&] { return open_state(copies); });
    layout_ = assignment.plan.layout;
    train_as(std::move(assignment));
  }

  Wish wish() const override { return link_.wish(); }
  void set_parker(AgentLink::Parker park) override { link_.set_parker(std::move(park)); }

  void keep(const CopyName& name, const File& copy) override {
    link_.send({{"kind", "copy"}, {"name", to_word(name)}}, &copy);
  }

  void spread(const CopyName& name, int64_t bytes) override {
    const std::vector<Seat>& seats = roster_.seats;
    if (seats.size() == 1) return;
    const Seat& next = seats[(&seat_ - seats.data() + 1) % seats.size()];
    peers_.send_copy(next.address, {name, bytes}, seat_.address);
  }

  void forget_before(const CopySet& set) override {
    link_.send({{"kind", "obsolete"}, {"name", to_word({set})}});
  }

  void on_saved(int64_t step) override { link_.send({{"kind", "saved"}, {"step", step}}); }

  void report_outage(Outage outage, const std::string& reason) override {
    link_.send({{"kind", "outage"}, {"of", outage}, {"reason", reason}});
  }

  void leave(bool has_finished) override {
    link_.end({has_finished ? Ending::Kind::finished : Ending::Kind::paused});
  }

  void on_loaded(RunLog& log, const Json& last_line) override {
    link_.send({{"kind", "loaded"}});
    if (roster_.is_first) return;
    const int64_t lost =
        std::max<int64_t>(0, member_or<int64_t>(last_line, "step", 0) - roster_.step);
    const double last_progress = std::max(member_or(last_line, "time", 0.0), session().began);
    const double seconds = std::max(0.0, unix_seconds() - last_progress);
    const std::string cause = join(roster_.directive.causes, "; ");
    log.add_event(roster_.directive.has_failed ? "recovery" : "resize",
                  {{"cause", cause},
                   {"source", source_name()},
                   {"step", roster_.step},
                   {"steps_lost", lost},
                   {"seconds", seconds},
                   {"workers", layout_.workers()},
                   {"layout", layout_.describe()},
                   {"generation", roster_.generation}});
    note("{}: going on from step {} ({}) on {}, after {:.2f} s and with {} lost", cause,
         roster_.step, source_name(), count_of(layout_.workers(), "worker"), seconds,
         count_of(lost, "step"));
  }

 private:
  Session session() const { return read_session(run_.directory.fence(roster_.generation)); }

  const char* source_name() const {
    if (roster_.source.parts > 0) return roster_.source.is_parked ? "replica" : "snapshot";
    return roster_.step > 0 ? "disk" : "initial";
  }

  // Each part from this machine if it has it. Otherwise ranks spread over the holders.
  std::vector<std::shared_ptr<const Readable>> open_copies() {
    std::vector<std::shared_ptr<const Readable>> copies;
    for (CopyHolders holders : roster_.holders) {
      std::vector<std::string>& addresses = holders.addresses;
      const auto own = std::ranges::find(addresses, seat_.address);
      std::ranges::rotate(addresses, own != addresses.end()
                                         ? own
                                         : addresses.begin() + rank_ % std::ssize(addresses));
      copies.push_back(
          peers_.open_copy({roster_.source, static_cast<int>(copies.size())}, holders));
    }
    return copies;
  }

  std::shared_ptr<const TensorSets> open_state(
      std::span<const std::shared_ptr<const Readable>> copies) const {
    if (roster_.step == 0) return nullptr;
    if (copies.empty()) {
      return std::make_shared<Checkpoint>(run_.directory.checkpoints().path_of(roster_.step),
                                          Checkpoint::Depth::trusting);
    }
    const auto state = std::make_shared<TensorSets>();
    for (const auto& copy : copies) state->add_shard(copy);
    return state;
  }

  // Returns the first error, or nothing. Only with the others' results is it known who is at fault.
  std::string test_device(const Backend& backend) {
    const OpFindings findings = link_.pulse()->waiting(
        [&] { return check_known_answers(backend, device_, layout_.type, 1); });
    if (!findings.errors.empty()) return findings.errors.front();
    link_.send({{"kind", "tested"}});
    return "";
  }

  void train_as(Assignment assignment) {
    const Hardware hardware = machine_.resized(seat_.workers);
    if (layout_.workers() > 1) hardware.prepare_for_peers();
    const std::string self_test_error = owes_self_test_ ? test_device(*hardware.backend) : "";
    const std::unique_ptr<Rendezvous> board =
        peers_.board(roster_.seats[0].address, roster_.generation);
    const std::chrono::duration<double> patience(std::max(10.0, run_.config.cluster.timeout_s));
    const std::unique_ptr<Transport> host =
        make_tcp_transport(*board, {interface_.ip, kCollectiveDeadline,
                                    std::chrono::ceil<std::chrono::milliseconds>(patience)});
    ::setenv("NCCL_SOCKET_IFNAME", ("=" + interface_.name).c_str(), 0);
    const std::unique_ptr<Transport> own =
        hardware.make_transport ? hardware.make_transport(*board) : nullptr;

    const auto leave_together = [&] { board->leave_together(rank_, layout_.workers()); };
    const auto abandon = [&] { link_.end(ending_of_error()); };
    TraceFiles traces(run_.directory, roster_);
    try {
      train(run_, std::move(assignment),
            {.rank = rank_,
             .backend = *hardware.backend,
             .host_transport = *host,
             .device_transport = own ? *own : *host,
             .stop_requested = [this] { return wish() == Wish::save_and_pause; },
             .leave_together = leave_together,
             .abandon = abandon,
             .pulse = link_.pulse(),
             .device_index = device_,
             .gauge = {gauges_, &gauges_->at(device_)},
             .self_test_error = self_test_error,
             .report_sick = [this](const std::string& reason) { desk_.report_sick(reason); }},
            *this, desk_, traces);
    } catch (...) {
      abandon();
    }
  }

  Ending ending_of_error() const {
    Ending ending = ending_of_worker(worker_name(rank_, seat_.host), run_.directory, link_);
    if (ending.kind == Ending::Kind::lost_peer)
      ending.reason += "; its interface is " + interface_.describe();
    return ending;
  }

  const TrainingRun& run_;
  const Hardware& machine_;
  AgentLink& link_;
  std::shared_ptr<Gauges> gauges_;
  double since_save_s_;
  int rank_;
  int device_;
  bool owes_self_test_;
  NetworkInterface interface_;
  Roster roster_;
  const Seat& seat_;
  PeerClient peers_;
  WorkerDesk desk_;
  Layout layout_;
};

}  // namespace

std::string worker_name(int rank, const std::string& host) {
  return fmt::format("worker {} on {}", rank, host);
}

void run_worker(const Inheritance& inheritance, const Json& order, Channel& to_agent) {
  const std::string name = worker_name(order.at("rank"), host_name());
  AgentLink link(to_agent, inheritance.signals, name, inheritance.run.config.cluster.timeout_s);
  try {
    TrainingWorker(inheritance, order, link).work();
    fail("it has nothing left to do");
  } catch (...) {
    link.end(ending_of_worker(name, inheritance.run.directory, link));
  }
}

}  // namespace grappe
