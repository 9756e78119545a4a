#include "dashboard/page_server.h"

#include <httplib.h>

#include "base/stopwatch.h"
#include "cluster/control/status.h"
#include "dashboard/local_reader.h"
#include "dashboard/overview.h"
#include "dashboard/page.h"
#include "dashboard/prometheus.h"
#include "io/console.h"
#include "io/network.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr size_t kPageThreads = 4;
constexpr double kOverviewSeconds = 1;  // for which one is used again, however many ask

bool names_loopback(std::string host) {
  if (host.starts_with('[')) host = host.substr(1, host.find(']') - 1);
  in_addr address{};
  return host == "localhost" || host == "::1" ||
         (::inet_pton(AF_INET, host.c_str(), &address) == 1 && host.starts_with("127."));
}

// The library's default would let a second run share the port, and answer in turns.
void keep_port_to_itself(int socket) {
  const int on = 1;
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
}

[[noreturn]] void reject_address(const ListenAddress& address) {
  reject(
      "observe.listen: cannot listen on port {} of {}. It is taken, or that is no address of "
      "this machine. Choose another, or \"none\"",
      address.port, address.host);
}

}  // namespace

class PageServer::Routes {
 public:
  Routes(const RunConfig& config, const RunDirectory& directory, std::string agent_address)
      : directory_(directory), agent_address_(std::move(agent_address)), overview_(directory) {
    server_.new_task_queue = [] { return new httplib::ThreadPool(kPageThreads); };
    server_.set_keep_alive_max_count(1)
        .set_keep_alive_timeout(1)
        .set_read_timeout(1)
        .set_write_timeout(2)
        .set_payload_max_length(0)
        .set_default_headers({{"Cache-Control", "no-store"}, {"X-Content-Type-Options", "nosniff"}})
        .set_socket_options(keep_port_to_itself);
    server_.set_pre_routing_handler(
        [this, is_private = names_loopback(config.observe.listen.host)](
            const httplib::Request& request, httplib::Response& response) {
          answer(request, response, is_private);
          return httplib::Server::HandlerResponse::Handled;
        });
  }
  Routes(const Routes&) = delete;
  Routes& operator=(const Routes&) = delete;
  ~Routes() { server_.stop(); }

  int listen(const ListenAddress& address) {
    int port = address.port;
    if (port == 0 || !server_.bind_to_port(address.host, port))
      port = port == 0 || address.is_auto ? server_.bind_to_any_port(address.host) : -1;
    if (port < 0) return port;
    port_ = port;
    listener_ = std::jthread([this] { server_.listen_after_bind(); });
    while (!server_.is_running()) std::this_thread::yield();  // or stop() would do nothing
    return port;
  }

  void set_facts(bool leads, const Problems& problems) {
    const std::scoped_lock lock(facts_mutex_);
    leads_ = leads;
    problems_ = problems;
  }

 private:
  void answer(const httplib::Request& request, httplib::Response& response, bool is_private) {
    const auto refuse = [&](int status, const std::string& why) {
      response.status = status;
      response.set_content(why + "\n", "text/plain; charset=utf-8");
    };
    // A web site can point a name of its own at 127.0.0.1.
    const std::string host = request.get_header_value("Host");
    if (is_private && !host.empty() &&
        !names_loopback(host.starts_with('[') ? host : host.substr(0, host.find(':'))))
      return refuse(403, "This page answers to localhost only. observe.listen opens it to others.");
    if (is_private &&
        !may_read(user_of_connection(request.remote_port, port_), directory_.metrics_file())) {
      return refuse(403,
                    "This page is for those who may read the run directory. An observe.listen "
                    "beyond loopback opens it to all.");
    }
    if (request.method != "GET" && request.method != "HEAD")
      return refuse(405, "This page is read-only.");
    try {
      if (request.path == "/") return response.set_content(live_page(), "text/html; charset=utf-8");
      // With the character set, the library does not compress it, which would cost more than all
      // else.
      if (request.path == "/run.json")
        return response.set_content(overview_text(), "application/json; charset=utf-8");
      if (request.path == "/metrics")
        return response.set_content(metrics_text(), "text/plain; version=0.0.4; charset=utf-8");
      refuse(404, "There are /, /run.json and /metrics.");
    } catch (const std::exception& error) {
      refuse(503, error.what());
    }
  }

  std::string overview_text() {
    const std::scoped_lock lock(mutex_);
    if (overview_text_.empty() || since_overview_.seconds() >= kOverviewSeconds) {
      overview_text_ = to_text(overview_.whole());
      since_overview_ = {};
    }
    return overview_text_;
  }

  // Only the leader reads the logs for them. Null where the directory cannot be read.
  Json read_figures(bool leads) {
    try {
      directory_.require_there();
      const std::scoped_lock lock(mutex_);
      return leads ? overview_.figures() : Json{{"status", read_status(directory_)}};
    } catch (const std::exception&) {
      return {};
    }
  }

  // In an outage they are the last that were read, with their ages as they are now.
  std::string metrics_text() {
    std::unique_lock lock(facts_mutex_);
    if (!problems_.contains(Outage::directory)) {
      const bool leads = leads_;
      lock.unlock();
      Json fresh = read_figures(leads);
      lock.lock();
      if (!fresh.is_null()) last_figures_ = std::move(fresh);
    }
    Json figures = last_figures_;
    figures["name"] = overview_.name();
    for (const char* key : {"step_age_s", "checkpoint_age_s"}) {
      if (const Json age = member(member(figures, "status"), key); age.is_number())
        figures["status"][key] =
            age.get<double>() + unix_seconds() - member_or(figures, "time", 0.0);
    }
    return prometheus_text(figures, host_name(), agent_address_, leads_, problems_);
  }

  RunDirectory directory_;
  std::string agent_address_;
  std::atomic<int> port_ = 0;

  std::mutex facts_mutex_;  // guards the next three, and is never held over the directory
  bool leads_ = false;
  Problems problems_;
  Json last_figures_;

  std::mutex mutex_;  // guards the next three
  Overview overview_;
  std::string overview_text_;
  Stopwatch since_overview_;
  httplib::Server server_;
  std::jthread listener_;
};

PageServer::PageServer(const RunConfig& config, const RunDirectory& directory,
                       const std::string& agent_address) {
  const ListenAddress& address = config.observe.listen;
  if (address.host.empty()) return;
  routes_ = std::make_unique<Routes>(config, directory, agent_address);
  const int port = routes_->listen(address);
  if (port < 0) reject_address(address);
  const bool is_everywhere = address.host == "0.0.0.0" || address.host == "::";
  url_ =
      fmt::format("http://{}/",
                  NetworkInterface{"", is_everywhere ? host_name() : address.host}.with_port(port));
}

PageServer::~PageServer() = default;

void PageServer::set_facts(bool leads, const Problems& problems) {
  if (routes_) routes_->set_facts(leads, problems);
}

void check_listen_address(const ListenAddress& address) {
  if (address.host.empty() || address.is_auto) return;
  int bound = -1;
  httplib::Server probe;
  probe.set_socket_options([&](int socket) { keep_port_to_itself(bound = socket); });
  if (!probe.bind_to_port(address.host, address.port)) reject_address(address);
  ::close(bound);
}

}  // namespace grappe
