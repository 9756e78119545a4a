// Calls an MLflow tracking server's REST API.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "io/http.h"

namespace grappe {

// It takes its credentials from MLflow's usual variables. Every failure throws.
class MlflowClient {
 public:
  explicit MlflowClient(std::string url);

  // Makes the experiment if there is none of that name.
  std::string experiment_id(const std::string& name);
  // The active runs that have this tag, oldest first, each with its `info` and `data`.
  Json find_runs(const std::string& experiment, const std::string& tag, const std::string& value);
  // `method` is what follows /api/2.0/mlflow/.
  Json post(const std::string& method, const Json& body);

 private:
  HttpResponse send(const std::string& method, std::optional<std::string> body);

  std::string url_;
  std::vector<std::string> headers_;
  std::string token_;
  HttpClient http_{{.is_for_internet = true, .forbids_redirects = true}};
};

}  // namespace grappe
