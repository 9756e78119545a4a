// Each member publishes its addresses, and task 0 then creates the certificate for all of them.
#include "launch/slurm/job_etcd.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <sstream>

#include "base/json.h"
#include "base/text.h"
#include "io/json_file.h"
#include "io/network.h"
#include "io/system.h"
#include "launch/credentials.h"
#include "launch/slurm/roles.h"

namespace grappe::slurm {
namespace {

NetworkInterface job_interface(const ClusterSection& cluster) {
  if (!cluster.interface.empty()) return find_interface(cluster.interface);
  std::vector<std::string> others;
  std::istringstream hosts(environment(kHostsVariable) + "\n" + environment("SLURM_SUBMIT_HOST"));
  for (std::string host; hosts >> host;) others.push_back(host + ":1");
  const std::optional<NetworkInterface> found = interface_towards(others);
  if (!found)
    reject("no route leads from {} to the job's other nodes. Set cluster.interface", host_name());
  return *found;
}

int hold_free_port(std::vector<File>& held) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  held.emplace_back("socket", ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int socket = held.back().descriptor();
  if (::bind(socket, generic, size) != 0 || ::getsockname(socket, generic, &size) != 0)
    fail("there is no free port for etcd");
  return ntohs(address.sin_port);
}

}  // namespace

// There is one member or three, since two would be less fault-tolerant than one.
JobEtcd::JobEtcd(Path folder, int nodes, int task, const ClusterSection& cluster)
    : folder_(std::move(folder)), members_(nodes >= 3 ? 3 : 1), task_(task) {
  if (task < 0 || task >= members_) return;
  const NetworkInterface interface = job_interface(cluster);
  data_.emplace();
  write_json_file(member_file(task), {{"ip", interface.ip},
                                      {"client", interface.with_port(hold_free_port(held_ports_))},
                                      {"peer", interface.with_port(hold_free_port(held_ports_))}});
}

std::optional<std::vector<std::string>> JobEtcd::form() {
  if (task_ != 0 && !is_there(folder_ / "store.crt")) return std::nullopt;
  std::vector<std::string> names;
  std::vector<std::string> clients;
  std::vector<std::string> peers;
  for (int task = 0; task < members_; ++task) {
    if (!is_there(member_file(task))) return std::nullopt;
    const Json member = read_json_object(member_file(task));
    names.push_back("IP:" + member.at("ip").get<std::string>());
    clients.push_back(member.at("client"));
    peers.push_back(fmt::format("m{}=https://{}", task, member.at("peer").get<std::string>()));
  }
  if (task_ == 0) {
    const Credentials credentials = make_credentials(names);
    write_file_atomically(folder_ / "store.key", credentials.key);
    std::filesystem::permissions(folder_ / "store.key", std::filesystem::perms::owner_read);
    write_file_atomically(folder_ / "store.crt", credentials.certificate);
  }
  if (is_member()) {
    const std::string client = "https://" + clients[task_];
    const std::string peer = peers[task_].substr(peers[task_].find('=') + 1);
    command_ = Command{"etcd",
                       fmt::format("--name=m{}", task_),
                       "--data-dir=" + (data_->path() / "etcd").string(),
                       "--logger=zap",
                       "--log-level=error",
                       "--auto-compaction-retention=1",
                       "--listen-client-urls=" + client,
                       "--advertise-client-urls=" + client,
                       "--listen-peer-urls=" + peer,
                       "--initial-advertise-peer-urls=" + peer,
                       "--initial-cluster=" + join(peers, ",")} +
               etcd_security_options(folder_);
    held_ports_.clear();
    log_.emplace(folder_.parent_path().parent_path() / "jobs" / fmt::format("etcd-{}.log", task_),
                 File::Mode::append);
    restart();
  }
  return store_settings("etcds://" + join(clients, ","), folder_);
}

void JobEtcd::restart() {
  if (command_.empty()) return;
  etcd_.reset();
  etcd_.emplace(start_command(command_, {.output = &*log_, .errors = &*log_}));
  since_start_ = {};
}

void JobEtcd::tend() {
  if (etcd_ && etcd_->status() && since_start_.seconds() > 1) restart();
}

}  // namespace grappe::slurm
