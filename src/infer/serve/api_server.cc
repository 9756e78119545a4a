// Each connection has a thread and one request. There are more threads than the engine takes
// sequences, so that some are always free to refuse.
#include "infer/serve/api_server.h"

#include <httplib.h>
#include <unistd.h>

#include "infer/serve/api_reply.h"
#include "io/access.h"
#include "io/console.h"
#include "io/network.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr size_t kMaxDiscardedBytes = 64'000'000;  // of a body that is too large
constexpr size_t kSpareThreads = 32;
constexpr int kBacklog = 4096;
constexpr int kSilenceSeconds = 30;  // of a client that neither sends nor reads
constexpr std::chrono::milliseconds kClientCheck(100);
// Naming the charset keeps the library from compressing the reply.
constexpr const char* kJsonType = "application/json; charset=utf-8";

void refuse(httplib::Response& response, int status, const std::string& why) {
  response.status = status;
  response.set_content(to_text(api_error(why, status)), kJsonType);
}

}  // namespace

// A request whose sequences are in the engine.
struct ApiExchange {
  ApiExchange(ApiRequest request, const std::string& model, const Tokenizer& tokenizer)
      : answers(&tokenizer, request.stops, request.streams),
        reply(std::move(request), model, tokenizer) {}

  // Returning false drops the connection, and so cancels the sequences.
  bool write_next(httplib::DataSink& sink) {
    const std::vector<AnswerPart> parts = answers.read(kClientCheck);
    if (parts.empty()) return sink.is_writable();
    for (const AnswerPart& part : parts) {
      if (part.finish != Finish::failed) continue;
      note("warning: {}", part.error);
      const Json error = api_error(part.error, 500);
      const std::string text = reply.request().streams ? server_sent_event(error) : to_text(error);
      sink.write(text.data(), text.size());
      return false;
    }
    const std::string text = reply.next(parts, answers.is_read_to_end());
    if (!text.empty() && !sink.write(text.data(), text.size())) return false;
    if (answers.is_read_to_end()) sink.done();
    return true;
  }

  Answers answers;
  ApiReply reply;
};

class ApiServer::Routes {
 public:
  Routes(ApiSettings settings, Prompter& prompter)
      : settings_(std::move(settings)), prompter_(prompter) {
    server_.set_keep_alive_max_count(1)
        .set_read_timeout(kSilenceSeconds)
        .set_write_timeout(kSilenceSeconds)
        .set_payload_max_length(kMaxDiscardedBytes)
        .set_tcp_nodelay(true)
        .set_default_headers(
            {{"Cache-Control", "no-store"}, {"X-Content-Type-Options", "nosniff"}});
    server_.Get(".*", [this](const httplib::Request& request, httplib::Response& response) {
      get(request, response);
    });
    server_.Post(".*",
                 [this](const httplib::Request& request, httplib::Response& response,
                        const httplib::ContentReader& reader) { post(request, response, reader); });
    // Otherwise the library would read such a request's body, however long it is.
    server_.set_pre_routing_handler(
        [](const httplib::Request& request, httplib::Response& response) {
          using Outcome = httplib::Server::HandlerResponse;
          const bool is_post = request.method == "POST" && !request.is_multipart_form_data();
          if (is_post || request.method == "GET" || request.method == "HEAD")
            return Outcome::Unhandled;
          refuse(response, 405, "this server takes GET, and POST with JSON");
          return Outcome::Handled;
        });
    bind();
  }

  std::string url() const {
    const std::string& host = settings_.listen.host;
    const bool is_everywhere = host == "0.0.0.0" || host == "::";
    return fmt::format("http://{}/v1",
                       NetworkInterface{"", is_everywhere ? host_name() : host}.with_port(port_));
  }

  void run(Engine& engine) {
    engine_ = &engine;
    server_.new_task_queue = [&] {
      return new httplib::ThreadPool(engine.capacity() + kSpareThreads);
    };
    server_.listen_after_bind();
    fail("the server can accept no more connections");
  }

 private:
  void bind() {
    const ListenAddress& address = settings_.listen;
    if (settings_.key.empty() && !names_loopback(address.host)) {
      reject(
          "--listen {} would open the model to other machines. Give a key for that, in "
          "GRAPPE_API_KEY or with --api-key",
          address.host);
    }
    server_.set_socket_options([this](int socket) {
      socket_ = socket;
      set_exclusive_port(socket);
    });
    port_ = address.port;
    if (port_ == 0) {
      port_ = server_.bind_to_any_port(address.host);
    } else if (!server_.bind_to_port(address.host, port_)) {
      port_ = -1;
    }
    if (port_ < 0) {
      reject(
          "cannot listen on port {} of {}. It is taken, or that is no address of this machine. "
          "Choose another --listen",
          address.port, address.host);
    }
    ::listen(socket_, kBacklog);  // the library's is 5
  }

  bool admits(const httplib::Request& request, httplib::Response& response) const {
    if (!settings_.key.empty()) {
      if (matches_secret(request.get_header_value("Authorization"), "Bearer " + settings_.key))
        return true;
      refuse(response, 401, "the API key is missing or wrong");
      return false;
    }
    const std::string origin = request.get_header_value("Origin");
    if (!is_for_loopback(request.get_header_value("Host")) ||
        !is_for_loopback(origin.substr(origin.rfind('/') + 1))) {
      refuse(response, 403, "without an API key, this server answers to localhost only");
      return false;
    }
    const std::optional<uid_t> user = user_of_connection({request.remote_addr, request.remote_port},
                                                         {request.local_addr, request.local_port});
    if (user == 0 || user == ::geteuid()) return true;
    refuse(response, 403, "without an API key, this server answers only the user who started it");
    return false;
  }

  void get(const httplib::Request& request, httplib::Response& response) const {
    if (request.path == "/health") return response.set_content("{}", kJsonType);
    if (!admits(request, response)) return;
    const Json model = {{"id", settings_.model_name},
                        {"object", "model"},
                        {"created", created_},
                        {"owned_by", "grappe"},
                        {"max_model_len", settings_.context}};
    if (request.path == "/v1/models")
      return response.set_content(to_text({{"object", "list"}, {"data", Json::array({model})}}),
                                  kJsonType);
    if (request.path == "/v1/models/" + settings_.model_name)
      return response.set_content(to_text(model), kJsonType);
    refuse_path(response);
  }

  static void refuse_path(httplib::Response& response) {
    refuse(response, 404,
           "there are GET /v1/models, POST /v1/completions and POST /v1/chat/completions");
  }

  void post(const httplib::Request& request, httplib::Response& response,
            const httplib::ContentReader& reader) {
    // The body is read before any refusal, or the client might see only a reset. The library's own
    // limit does not cover a body that is chunked or compressed.
    std::string body;
    size_t discarded = 0;
    const bool is_whole = reader([&](const char* data, size_t size) {
      if (body.size() <= kMaxRequestBytes) {
        body.append(data, size);
      } else {
        discarded += size;
      }
      return discarded <= kMaxDiscardedBytes;
    });
    if (!admits(request, response)) return;
    if (body.size() > kMaxRequestBytes || response.status == 413)
      return refuse(response, 413,
                    fmt::format("a request's body may have up to {} bytes", kMaxRequestBytes));
    if (!is_whole) return refuse(response, 400, "the request's body could not be read");
    const bool is_chat = request.path == "/v1/chat/completions";
    if (!is_chat && request.path != "/v1/completions") return refuse_path(response);
    try {
      answer(read_api_request(body, is_chat, prompter_, settings_.context), response);
    } catch (const InputError& error) {
      refuse(response, 400, error.what());
    } catch (const std::exception& error) {
      refuse(response, 500, error.what());
    }
  }

  // Even a reply that does not stream is chunked, since only then can a client be seen to leave.
  void answer(ApiRequest request, httplib::Response& response) {
    if (std::ssize(request.choices) > engine_->capacity())
      reject("the request has {} choices, and this server's slots and queue hold {}",
             request.choices.size(), engine_->capacity());
    const auto exchange = std::make_shared<ApiExchange>(std::move(request), settings_.model_name,
                                                        prompter_.tokenizer());
    std::vector<DecodedSequence> sequences;
    for (const GenerateRequest& choice : exchange->reply.request().choices)
      sequences.push_back(exchange->answers.add(choice));
    if (!engine_->submit(std::move(sequences))) {
      response.set_header("Retry-After", "1");
      return refuse(response, 429,
                    "the queue is full. Try again, or start the server with a larger --queue");
    }
    response.set_chunked_content_provider(
        exchange->reply.request().streams ? "text/event-stream" : kJsonType,
        [exchange](size_t /*offset*/, httplib::DataSink& sink) {
          return exchange->write_next(sink);
        });
  }

  ApiSettings settings_;
  Prompter& prompter_;
  int64_t created_ = static_cast<int64_t>(unix_seconds());
  int socket_ = -1;
  int port_ = 0;
  Engine* engine_ = nullptr;
  httplib::Server server_;
};

ApiServer::ApiServer(ApiSettings settings, Prompter& prompter)
    : routes_(std::make_unique<Routes>(std::move(settings), prompter)) {}

ApiServer::~ApiServer() = default;

std::string ApiServer::url() const { return routes_->url(); }

void ApiServer::run(Engine& engine) { routes_->run(engine); }

}  // namespace grappe
