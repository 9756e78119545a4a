// The server takes and gives JSON.
#include "observe/mlflow_client.h"

#include <openssl/evp.h>

#include "base/text.h"
#include "io/system.h"

namespace grappe {
namespace {

std::string base64(const std::string& text) {
  std::vector<unsigned char> encoded(2 * text.size() + 4);
  const int size =
      ::EVP_EncodeBlock(encoded.data(), reinterpret_cast<const unsigned char*>(text.data()),
                        static_cast<int>(text.size()));
  return {encoded.begin(), encoded.begin() + size};
}

Json body_of(const HttpResponse& response) {
  Json body = Json::parse(response.body, nullptr, false);
  if (response.status == 200 && body.is_object()) return body;
  const Json& message = member(body, "message");
  if (response.status == 401)
    fail(
        "it wants MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN");
  if (!message.is_string())
    fail("it answers with status {}, and not as MLflow does. Check the URL", response.status);
  fail("it answers with status {}: {:.200}", response.status,
       replaced(message.get<std::string>(), "\n", " "));
}

}  // namespace

MlflowClient::MlflowClient(std::string url) : url_(std::move(url)) {
  const std::string user = environment("MLFLOW_TRACKING_USERNAME");
  if (user.empty()) {
    token_ = environment("MLFLOW_TRACKING_TOKEN");
  } else {
    headers_.push_back("Authorization: Basic " +
                       base64(user + ":" + environment("MLFLOW_TRACKING_PASSWORD")));
  }
}

HttpResponse MlflowClient::send(const std::string& method, std::optional<std::string> body) {
  return http_.send({.url = fmt::format("{}/api/2.0/mlflow/{}", url_, method),
                     .body = std::move(body),
                     .headers = headers_,
                     .bearer_token = token_,
                     .silence_s = 30,
                     .content_type = "application/json"});
}

Json MlflowClient::post(const std::string& method, const Json& body) {
  return body_of(send(method, to_text(body)));
}

std::string MlflowClient::experiment_id(const std::string& name) {
  const HttpResponse found =
      send("experiments/get-by-name?experiment_name=" + escape_url_path(name), std::nullopt);
  if (found.status == 404) return post("experiments/create", {{"name", name}}).at("experiment_id");
  return body_of(found).at("experiment").at("experiment_id");
}

Json MlflowClient::find_runs(const std::string& experiment, const std::string& tag,
                             const std::string& value) {
  const Json found = post("runs/search", {{"experiment_ids", {experiment}},
                                          {"filter", fmt::format("tags.`{}` = '{}'", tag, value)},
                                          {"order_by", {"attributes.start_time ASC"}}});
  return member_or(found, "runs", Json::array());
}

}  // namespace grappe
