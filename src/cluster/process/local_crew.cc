#include "cluster/process/local_crew.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/console.h"
#include "base/text.h"
#include "cluster/generation_files.h"
#include "cluster/planner.h"
#include "cluster/process/worker_main.h"

namespace grappe {
namespace {

// Timeouts of silence after which a killed process is taken to be held up in the kernel.
constexpr double kUnkillablePatience = 7;

// Not SIGKILL, which comes from outside, nor SIGBUS, which comes from a mapped file.
bool is_fault(int status) {
  constexpr std::array kFaults = {SIGSEGV, SIGILL, SIGFPE, SIGABRT};
  return WIFSIGNALED(status) && std::ranges::count(kFaults, WTERMSIG(status)) > 0;
}

}  // namespace

std::vector<int> LocalCrew::start(int64_t generation) {
  const std::optional<Roster> roster = read_roster(run_.directory.fence(generation));
  if (roster) {
    if (!roster->plan.empty()) peers_.clear();
    for (const Seat& each : roster->seats) peers_.insert(each.address);
    for (const CopyHolders& part : roster->holders)
      peers_.insert(part.addresses.begin(), part.addresses.end());
    saved_step_ = roster->directive.saved_step;
    if (saved_step_ >= roster->step) problems_.clear();
  }
  problems_.erase(Outage::logs);
  const Seat* seat = roster ? roster->seat_of(member_) : nullptr;
  // A device may have gone since the leader counted it. It then plans again.
  const auto devices = pool_.take(seat == nullptr || roster->plan.empty() ? 0 : seat->workers);
  devices_ = devices.value_or(std::vector<int>());
  warden_.seat(devices_, roster ? roster->workers() : 0);
  crashes_.clear();
  if (seat == nullptr || !devices) return {};
  if (seat->first_rank > 0) {
    note("from step {}, this machine runs {} of {}, from rank {}; {} leads, and shows the progress",
         roster->step, count_of(seat->workers, "worker"), roster->workers(), seat->first_rank,
         roster->seats[0].host);
  }
  generation_ = generation;
  are_parking_ = false;
  has_room_for_copy_ = roster->plan.empty() || decode_plan(roster->plan).has_room_for_copy;
  try {
    spawn_workers(*roster, *seat);
  } catch (const std::exception&) {
    workers_.clear();
    throw;
  }
  std::vector<int> pids;
  pids.reserve(workers_.size());
  for (const Process& worker : workers_) pids.push_back(worker.child.pid());
  return pids;
}

void LocalCrew::spawn_workers(const Roster& roster, const Seat& seat) {
  for (int index = 0; index < seat.workers; ++index) {
    const int rank = seat.first_rank + index;
    const int device = devices_.empty() ? -1 : devices_[index];
    auto [child, channel] =
        nursery_.spawn({{"generation", roster.generation},
                        {"seat", &seat - roster.seats.data()},
                        {"rank", rank},
                        {"device", device},
                        {"self_test", device >= 0 && pool_.owes_self_test(device)},
                        {"since_save_s", since_save_.seconds()},
                        {"interface", interface_.name},
                        {"ip", interface_.ip}});
    workers_.push_back(
        {worker_name(rank, seat.host), std::move(child), std::move(channel), device});
  }
}

void LocalCrew::pause(bool saves) {
  if (!workers_.empty()) workers_.front().channel.send(saves ? "save" : "pause");
}

void LocalCrew::park() {
  are_parking_ = true;
  for (const Process& worker : workers_) worker.channel.send("park");
}

void LocalCrew::hurry(bool cuts_save_short) {
  if (!has_room_for_copy_) return;
  if (cuts_save_short) return park();
  for (const Process& worker : workers_) worker.channel.send("hurry");
}

void LocalCrew::bench(int worker, const std::string& reason) {
  pool_.bench(devices_.at(worker), reason);
  pause(false);
}

void LocalCrew::count_crash() {
  if (crashes_.size() == 1) pool_.count_crash(crashes_[0].first, crashes_[0].second);
}

void LocalCrew::keep_only(std::span<const CopySet> sets, int64_t generation) {
  vault_.forget_if([&](const CopySet& set) {
    return set.generation < generation && std::ranges::count(sets, set) == 0;
  });
}

std::vector<int> LocalCrew::descriptors() const {
  std::vector<int> descriptors;
  for (const Process& worker : workers_) {
    if (!worker.channel.is_closed()) descriptors.push_back(worker.channel.socket().descriptor());
  }
  return descriptors;
}

void LocalCrew::read_messages(Process& worker, Agent& agent) {
  while (std::optional<Channel::Message> message = worker.channel.receive(0)) {
    worker.silent_s = 0;
    const Json& body = message->body;
    const std::string kind = body.at("kind");
    const std::optional<CopyName> name = parse_copy_name(member_or<std::string>(body, "name", ""));
    if (kind == "copy" && message->file) vault_.add(name.value(), std::move(*message->file));
    if (kind == "obsolete") {
      vault_.forget_if([kept = name.value().set](const CopySet& set) {
        return set < kept && (kept.is_verified || !set.is_verified);
      });
    }
    if (kind == "tested") pool_.on_tested(worker.device);
    if (kind == "sick") pool_.quarantine(worker.device, body.at("reason"));
    if (kind == "straggler")
      agent.on_straggler({body.at("rank"), body.at("slowness"), body.at("slowdown")});
    if (kind == "loaded") agent.on_loaded();
    if (kind == "unreadable")
      storage_.watch_file(body.at("path").get<std::string>(), body.at("reason"));
    if (kind == "outage") on_outage(body.at("of"), body.at("reason"));
    if (kind == "saved") {
      saved_step_ = body.at("step");
      since_save_ = {};
      problems_.erase(Outage::checkpoint);
    }
    worker.has_said_all |= kind == "last";
    if (kind == "ending" && body.at("how").get<Ending::Kind>() > worker.ending.kind)
      worker.ending = {body.at("how"), body.at("reason"), body.at("blames_device")};
    if (kind == "signal") signal_ = body.at("number");
  }
}

void LocalCrew::on_outage(Outage outage, const std::string& reason) {
  problems_[outage] = reason;
  if (reason.empty()) problems_.erase(outage);
}

void LocalCrew::on_ended(Process& worker, int status) {
  Ending& ending = worker.ending;
  if (ending.kind == Ending::Kind::none || (status != 0 && ending.kind < Ending::Kind::crashed))
    ending = {Ending::Kind::crashed, worker.name + " " + describe_status(status), is_fault(status)};
  if (ending.kind == Ending::Kind::no_storage && worker.device < 0)
    on_outage(Outage::checkpoint, ending.reason);
  if (ending.kind != Ending::Kind::crashed || worker.device < 0) return;
  pool_.on_crash(worker.device);
  crashes_.emplace_back(worker.device, ending.reason);
}

// Nothing that such a device holds is worth keeping, so its worker leaves no state behind.
void LocalCrew::drain_sick_devices() {
  for (const auto& [device, reason, is_fatal] : warden_.take_faults()) {
    if (is_fatal) pool_.quarantine(device, reason);
    for (Process& worker : workers_) {
      if (worker.device != device) continue;
      worker.ending.blames_device &= is_fatal;
      if (worker.ending.kind >= Ending::Kind::crashed) continue;
      worker.ending = {Ending::Kind::crashed, worker.name + " is ended, since its device " +
                                                  (is_fatal ? "is sick" : "reports " + reason)};
      worker.child.kill();
    }
  }
}

// A machine that is cut off from the store learns in no other way that the run has gone on.
void LocalCrew::check_fence() {
  if (!workers_.empty() && !are_parking_ && storage_.fence_holder() > generation_) park();
}

// One that the kernel holds up counts as ended, so that this machine can go on serving its copies.
bool LocalCrew::has_ended(Process& worker, std::optional<int> status, Agent& agent) {
  const double timeout_s = run_.config.cluster.timeout_s;
  if (status) {
    on_ended(worker, *status);
    return true;
  }
  if (worker.silent_s <= timeout_s) return false;
  if (!worker.channel.is_closed() && !worker.has_said_all) {
    if (worker.ending.kind < Ending::Kind::crashed) {
      worker.ending = {Ending::Kind::crashed,
                       fmt::format("{} (process {}) is stuck: it has been silent for {:g} s",
                                   worker.name, worker.child.pid(), timeout_s)};
    }
    worker.child.kill();
  }
  const bool is_on_mount = !storage_.problems().empty();
  if (worker.silent_s < (is_on_mount ? 2 : kUnkillablePatience) * timeout_s) return false;
  if (!is_on_mount) {
    agent.on_unfit(fmt::format(
        "{} (process {}) does not end when killed. Check this machine's driver and mounts",
        worker.name, worker.child.pid()));
  }
  on_ended(worker, 0);
  held_up_.push_back(std::move(worker.child));
  return true;
}

int LocalCrew::attend(Agent& agent, double seconds) {
  drain_sick_devices();
  workers_.remove_if([&](Process& worker) {
    worker.silent_s += seconds;
    const std::optional<int> status = worker.child.status();
    read_messages(worker, agent);
    if (!has_ended(worker, status, agent)) return false;
    agent.on_worker_ended(worker.ending);
    return true;
  });
  held_up_.remove_if([](Child& child) { return child.status().has_value(); });
  nursery_.tend();
  check_fence();
  if (const std::optional<Offer> offer = pool_.take_news()) agent.on_offer(*offer);
  agent.on_power_sensor(warden_.measures_power());
  if (const auto& directive = agent.view().directive)
    warden_.set_budget(directive->budget_or(run_.config.power.budget_w));
  return std::exchange(signal_, 0);
}

}  // namespace grappe
