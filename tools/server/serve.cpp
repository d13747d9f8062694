#include <cstdlib>
#include <thread>

#include "cli/console.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/signals.hpp"
#include "server/arguments.hpp"
#include "server/router.hpp"

namespace server { namespace {

std::string choose_key(const cli::ServeArguments& arguments) {
  const char* inherited = std::getenv("TENSORSHARD_API_KEY");
  if (!arguments.api_key && inherited == nullptr) return "";
  std::string key = arguments.api_key ? *arguments.api_key : inherited;
  // An empty one is more often a script's unset variable than a wish for an open server.
  if (key.empty() || !std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    throw cli::UsageError(concat(arguments.api_key ? "--api-key" : "TENSORSHARD_API_KEY",
                                 " must be one or more ASCII characters, without spaces"));
  }
  return key;
}

/// Listens from its construction on, so that a port that is taken shows before the model loads.
class Front {
 public:
  Front(const cli::ServeArguments& arguments, const std::string& key)
      : router_({key, http::is_loopback(arguments.host)}, arguments.connections),
        listener_(arguments.host, static_cast<std::uint16_t>(arguments.port),
                  {arguments.body_bytes, arguments.connections, std::chrono::seconds(arguments.idle_seconds)},
                  router_) {
    if (key.empty() && !http::is_loopback(arguments.host))
      cli::warn(concat("anyone who can reach ", listener_.url(), " can use the model: give --api-key"));
  }

  /// Until a signal comes, or the engine fails.
  void run(Service& service) {
    cli::catch_interruptions();
    router_.open(service);
    // However its work ends, this closes the router before the service goes.
    const std::jthread watcher([&](const std::stop_token& ended) {
      while (!ended.stop_requested() && !cli::interrupted())
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
      service.stop();
      router_.close();
    });
    cli::print(concat("Serving ", service.name, " at ", listener_.url(), "\n"));
    service.run();
  }

 private:
  Router router_;
  http::Listener listener_;
};

}}  // namespace server

void cli::serve(const ModelArguments& given, ServeArguments arguments) {
  if (arguments.name.empty()) arguments.name = given.model;
  std::optional<server::Front> front;
  if (job().rank() == 0) front.emplace(arguments, server::choose_key(arguments));
  job().barrier();
  ModelArguments model = with_adapters(given, /*named=*/true);

  if (std::ranges::count(model.options.adapters, arguments.name, &ts::Adapter::name) > 0)
    throw UsageError("--adapter: \"" + arguments.name + "\" is the name of the model itself");
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  if (model.options.task == ts::Task::automatic) model.options.task = task_of(check_model(model, folder), folder);
  const ts::detail::Architecture architecture = check_model(model, folder);
  const bool hears = architecture.hears(), generates = architecture.has_decoder() && !hears;
  if (!architecture.has_decoder() &&
      std::ranges::any_of(model.options.adapters, [](const ts::Adapter& each) { return !each.name.empty(); }))
    throw UsageError("--adapter: a model that embeds or classifies takes one adapter, without a name");
  if (!generates && model.draft == "lookup") model.draft = "none";
  if (!front) {
    ts::Engine engine = open_model(model, folder);
    catch_interruptions();  // A launcher signals every rank, and it is for the first to end the others.
    if (hears) return server::Speech(engine, folder).follow();
    return generates ? ts::Scheduler(engine, arguments.scheduler).run() : ts::TextEncoder::follow(engine);
  }
  warn_of_adapter_templates(model, arguments.conversation, folder);
  server::TextParts text(folder, arguments.conversation, generates);
  ts::Engine engine = open_model(model, folder);
  server::Service service(engine, folder, std::move(text), arguments);
  front->run(service);
}
