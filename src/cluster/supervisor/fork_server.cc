// Workers are double-forked, so that the agent, which is a subreaper, becomes their parent.
#include "cluster/supervisor/fork_server.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/stopwatch.h"

namespace grappe {
namespace {

constexpr double kSpawnSeconds = 30;

int serve_orders(const ForkServer::Main& main, const HeldSignals& signals, Channel& to_agent);

// Runs in an intermediate process that exits at once, so that the agent inherits the worker.
void hand_over_worker(const ForkServer::Main& main, const HeldSignals& signals,
                      Channel::Message& order, const Channel& to_agent, pid_t agent) {
  const pid_t parent = ::getpid();
  const pid_t worker = ::fork();
  if (worker != 0) {
    to_agent.send(worker);
    ::_exit(0);
  }
  while (::getppid() == parent) std::this_thread::sleep_for(std::chrono::microseconds(50));
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::prctl(PR_SET_NAME, "grappe-worker");
  if (::getppid() == agent && order.file) {
    Channel channel(std::move(*order.file));
    if (order.body == "standby") ::_exit(serve_orders(main, signals, channel));
    main(decode_order(order.body), channel);
  }
  ::_exit(1);
}

int serve_orders(const ForkServer::Main& main, const HeldSignals& signals, Channel& to_agent) {
  ::prctl(PR_SET_NAME, "grappe-standby");
  const pid_t agent = ::getppid();
  while (!to_agent.is_closed()) {
    std::optional<Channel::Message> order = to_agent.receive(0.1);
    if (const int signal = signals.take_stop()) ::kill(agent, passed_on(signal));
    if (!order) continue;
    ::prctl(PR_SET_NAME, "grappe-forksrv");
    const pid_t parent = ::fork();
    if (parent == 0) hand_over_worker(main, signals, *order, to_agent, agent);
    if (parent < 0) to_agent.send(parent);
    if (parent > 0) ::waitpid(parent, nullptr, 0);
  }
  return 0;
}

}  // namespace

ForkServer::ForkServer(const Main& main, const HeldSignals& signals) {
  std::pair<Channel, Channel> ends = Channel::make_pair();
  servers_.emplace_back(
      ChildProcess::fork([&] { return serve_orders(main, signals, ends.second); }),
      std::move(ends.first));
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  maintain();
}

void ForkServer::maintain() {
  servers_.remove_if([](auto& server) { return server.first.status().has_value(); });
  if (servers_.size() != 1 || !backoff_.is_due()) return;
  try {
    servers_.push_back(request_process("standby"));
    backoff_.on_success();
  } catch (const std::exception&) {
    backoff_.on_failure();
  }
}

std::pair<ChildProcess, Channel> ForkServer::spawn(const WorkerIdentity& order) {
  return request_process(encode_order(order));
}

std::pair<ChildProcess, Channel> ForkServer::request_process(const Json& order) {
  for (; !servers_.empty(); servers_.pop_front()) {
    auto& [process, channel] = servers_.front();
    auto [ours, theirs] = Channel::make_pair();
    channel.send(order, &theirs.socket());
    for (const Stopwatch waited; !process.status() && waited.seconds() < kSpawnSeconds;) {
      const std::optional<Channel::Message> answer = channel.receive(0.1);
      if (!answer) continue;
      if (answer->body < 0) fail("there are too many processes, or there is too little memory");
      return {ChildProcess(answer->body.get<pid_t>()), std::move(ours)};
    }
  }
  fail("both processes that start workers are gone, or stopped");
}

}  // namespace grappe
