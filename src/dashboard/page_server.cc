// On loopback, it answers only those local users who may read the run directory.
#include "dashboard/page_server.h"

#include <httplib.h>

#include "base/stopwatch.h"
#include "cluster/control/status.h"
#include "dashboard/overview.h"
#include "dashboard/page.h"
#include "dashboard/prometheus.h"
#include "io/access.h"
#include "io/console.h"
#include "io/network.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr size_t kPageThreads = 4;
constexpr double kOverviewCacheSeconds = 1;  // so that many viewers cost no more than one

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
        .set_socket_options(set_exclusive_port);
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

  // Returns the port, or -1 if it cannot be bound.
  int listen(const ListenAddress& address) {
    int port = address.port;
    if (port == 0 || !server_.bind_to_port(address.host, port)) {
      server_.stop();  // after a failed bind, httplib 0.18 refuses all others until this is called
      const bool takes_any_port = port == 0 || address.is_auto;
      port = takes_any_port ? server_.bind_to_any_port(address.host) : -1;
    }
    if (port < 0) return port;
    listener_ = std::jthread([this] { server_.listen_after_bind(); });
    while (!server_.is_running()) std::this_thread::yield();  // or stop() would do nothing
    return port;
  }

  void set_agent_state(bool leads, const Problems& problems) {
    const std::scoped_lock lock(state_mutex_);
    leads_ = leads;
    problems_ = problems;
  }

 private:
  void answer(const httplib::Request& request, httplib::Response& response, bool is_private) {
    const auto refuse = [&](int status, const std::string& why) {
      response.status = status;
      response.set_content(why + "\n", "text/plain; charset=utf-8");
    };
    if (is_private && !is_for_loopback(request.get_header_value("Host")))
      return refuse(403, "This page answers to localhost only. observe.listen opens it to others.");
    if (is_private && !may_read(user_of_connection({request.remote_addr, request.remote_port},
                                                   {request.local_addr, request.local_port}),
                                directory_.metrics_file())) {
      return refuse(403,
                    "This page is for those who may read the run directory. An observe.listen "
                    "beyond loopback opens it to all.");
    }
    if (request.method != "GET" && request.method != "HEAD")
      return refuse(405, "This page is read-only.");
    try {
      if (request.path == "/") return response.set_content(live_page(), "text/html; charset=utf-8");
      // Naming the charset keeps the library from compressing the reply, which would cost more than
      // everything else.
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
    if (overview_text_.empty() || since_overview_.seconds() >= kOverviewCacheSeconds) {
      overview_text_ = to_text(overview_.whole());
      since_overview_ = {};
    }
    return overview_text_;
  }

  // Only the leader reads the logs. Returns null if the directory cannot be read.
  Json read_generation_metrics(bool leads) {
    try {
      directory_.require_there();
      const std::scoped_lock lock(mutex_);
      return leads ? overview_.figures() : Json{{"status", read_status(directory_)}};
    } catch (const std::exception&) {
      return {};
    }
  }

  // During an outage, it serves the last figures that were read, with their ages brought up to
  // date.
  std::string metrics_text() {
    std::unique_lock lock(state_mutex_);
    if (!problems_.contains(Outage::directory)) {
      const bool leads = leads_;
      lock.unlock();
      Json fresh = read_generation_metrics(leads);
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

  std::mutex state_mutex_;  // guards the next three; never held during file I/O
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

void PageServer::set_agent_state(bool leads, const Problems& problems) {
  if (routes_) routes_->set_agent_state(leads, problems);
}

void check_listen_address(const ListenAddress& address) {
  if (address.host.empty() || address.is_auto) return;
  int bound = -1;
  httplib::Server probe;
  probe.set_socket_options([&](int socket) {
    bound = socket;
    set_exclusive_port(socket);
  });
  if (!probe.bind_to_port(address.host, address.port)) reject_address(address);
  ::close(bound);
}

}  // namespace grappe
