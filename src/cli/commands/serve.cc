// `grappe serve`: answer requests to OpenAI's API.
#include <cstdint>
#include <optional>
#include <string>

#include "base/text.h"
#include "cli/command_line.h"
#include "cli/inference.h"
#include "config/listen_address.h"
#include "infer/serve/api_server.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe::cli {
namespace {

constexpr int64_t kDefaultSlots = 64;
constexpr int64_t kDefaultQueue = 256;
constexpr int64_t kDefaultCacheTokens = 32'768;

struct ServeArguments {
  InferenceArguments inference;
  std::optional<std::string> listen;
  std::optional<std::string> key;
  std::optional<std::string> name;
  std::optional<int64_t> context;
  std::optional<int64_t> slots;
  std::optional<int64_t> cache_tokens;
  std::optional<int64_t> queue;
};

void add_serve_options(CLI::App& command, ServeArguments& arguments) {
  add_text(command, "--listen,--port", arguments.listen, "[HOST:]PORT",
           "Beyond loopback it needs a key (default: 127.0.0.1:8000)");
  add_text(command, "--api-key", arguments.key, "KEY",
           "The key that clients must give (default: $GRAPPE_API_KEY)");
  add_text(command, "--name", arguments.name, "NAME",
           "The model's name in replies (default: MODEL)");
  add_context(command, arguments.context);
  add_number<int64_t>(command, "--slots", arguments.slots, 512,
                      "Sequences that run at once (default: 64)");
  add_number<int64_t>(command, "--cache-tokens", arguments.cache_tokens, 1 << 26,
                      "The KV cache of all sequences together (default: 32768, or the context)");
  add_number<int64_t>(command, "--queue", arguments.queue, 2048,
                      "Sequences that may wait for a slot (default: 256)");
  add_inference_options(command, arguments.inference);
}

ExitCode serve(const ServeArguments& arguments) {
  const auto address = parse_listen_address(arguments.listen.value_or("8000"));
  if (!address) reject("--listen takes a port, or an address such as 127.0.0.1:8000");
  Inference inference(arguments.inference);
  const int64_t context = arguments.context.value_or(inference.default_context());
  if (arguments.cache_tokens.value_or(context) < context)
    reject("--cache-tokens must hold a whole context of {} tokens. Raise it, or lower --context",
           context);
  Prompter prompter(inference.model());
  ApiServer server({.listen = *address,
                    .key = arguments.key.value_or(environment("GRAPPE_API_KEY")),
                    .model_name = arguments.name.value_or(arguments.inference.model),
                    .context = context},
                   prompter);
  const Decoding decoding = decoding_for(arguments.slots.value_or(kDefaultSlots), context,
                                         arguments.cache_tokens.value_or(kDefaultCacheTokens));
  const std::string served = inference.describe();
  return inference.with_engine(
      decoding, arguments.queue.value_or(kDefaultQueue), [&](Engine& engine) {
        note("serving {} at {}, with a context of {} tokens", served, server.url(), context);
        if (arguments.inference.json)
          write_result(to_text({{"url", server.url()}, {"context", context}}) + "\n");
        server.run(engine);
      });
}

}  // namespace

void add_serve(CommandLine& line) {
  line.add({.name = "serve",
            .summary = "Serve a model with OpenAI's API",
            .example = "runs/chat --listen 127.0.0.1:8000"},
           add_serve_options, serve);
}

}  // namespace grappe::cli
