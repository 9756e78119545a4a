// Serves a model over HTTP, with OpenAI's API.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "config/run_config.h"
#include "infer/engine.h"
#include "infer/serve/prompter.h"

namespace grappe {

struct ApiSettings {
  ListenAddress listen{};
  // Each request must have it as its bearer token. Without one, only this user and root are
  // answered.
  std::string key{};
  std::string model_name{};
  int64_t context = 0;
};

class ApiServer {
 public:
  // Binds the address or rejects it, and starts no thread.
  ApiServer(ApiSettings settings, Prompter& prompter);
  ApiServer(const ApiServer&) = delete;
  ApiServer& operator=(const ApiServer&) = delete;
  ~ApiServer();

  std::string url() const;
  // Answers requests until the process ends.
  void run(Engine& engine);

 private:
  class Routes;
  std::unique_ptr<Routes> routes_;
};

}  // namespace grappe
