#include "server/router.hpp"

#include <algorithm>
#include <array>

#include "server/multipart.hpp"
#include "server/page.hpp"
#include "server/routes.hpp"
#include "tensorshard/core/strings.hpp"

namespace server {
namespace {

constexpr std::string_view one_model = "/v1/models/";

/// The adapter that a model's name stands for, if any.
std::string adapter_for(const Service& service, const std::string& name) {
  const std::vector<std::string>& adapters = service.model.adapters;
  if (name == service.name) return "";
  if (std::ranges::count(adapters, name) > 0) return name;
  throw Failure(404,
                concat("the model \"", name, "\" is not served here, but \"", service.name, "\" is",
                       adapters.empty() ? "" : ", with the adapters that /v1/models lists"),
                "model", "model_not_found");
}

Json model_card(const Service& service, const std::string& adapter) {
  Json card{{"id", adapter.empty() ? service.name : adapter},
            {"object", "model"},
            {"created", service.started},
            {"owned_by", "tensorshard"},
            {"max_model_len", service.context}};
  if (!adapter.empty()) card["parent"] = service.name;
  return card;
}

http::Response get_health(Service& /*service*/, const std::string& /*path*/) { return {.body = R"({"status":"ok"})"}; }

http::Response get_metrics(Service& service, const std::string& /*path*/) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = service.metrics.text(service.statistics())};
}

http::Response get_models(Service& service, const std::string& /*path*/) {
  Json cards = Json::array({model_card(service, "")});
  for (const std::string& adapter : service.model.adapters) cards.push_back(model_card(service, adapter));
  return {.body = dump({{"object", "list"}, {"data", std::move(cards)}})};
}

http::Response get_model(Service& service, const std::string& path) {
  return {.body = dump(model_card(service, adapter_for(service, path.substr(one_model.size()))))};
}

/// It has either `get`, which runs at once, or `post`, which runs on a worker.
struct Route {
  std::string_view path;
  http::Response (*get)(Service&, const std::string& path);
  void (*post)(Call&);
  Ability needs = Ability::any;
};

constexpr std::array routes{
    Route{"/health", get_health, nullptr},
    Route{"/metrics", get_metrics, nullptr},
    Route{"/v1/models", get_models, nullptr},
    Route{one_model, get_model, nullptr},
    Route{"/v1/chat/completions", nullptr, chat_completions, Ability::generate},
    Route{"/v1/completions", nullptr, completions, Ability::generate},
    Route{"/v1/responses", nullptr, responses, Ability::generate},
    Route{"/v1/messages", nullptr, messages, Ability::generate},
    Route{"/v1/messages/count_tokens", nullptr, count_message_tokens, Ability::generate},
    Route{"/v1/embeddings", nullptr, embeddings, Ability::embed},
    Route{"/v1/rerank", nullptr, rerank, Ability::rerank},
    Route{"/v2/rerank", nullptr, rerank, Ability::rerank},
    Route{"/rerank", nullptr, rerank, Ability::rerank},
    Route{"/classify", nullptr, classify, Ability::classify},
    Route{"/v1/audio/transcriptions", nullptr, transcriptions, Ability::transcribe},
    Route{"/v1/audio/translations", nullptr, translations, Ability::transcribe},
    Route{"/tokenize", nullptr, tokenize},
    Route{"/detokenize", nullptr, detokenize},
};

template <class Entry, size_t Size>
const Entry* find_path(const std::array<Entry, Size>& entries, std::string_view path) {
  const auto found = std::ranges::find(entries, path.starts_with(one_model) ? one_model : path, &Entry::path);
  return found == entries.end() ? nullptr : &*found;
}

http::Response page_response(const PageFile& file) {
  return {.content_type = concat(file.type, "; charset=utf-8"),
          .body = std::string(file.text),
          .headers = {{"Content-Security-Policy",
                       "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; base-uri 'none'; "
                       "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"}}};
}

void require_ability(const Service& service, const Route& route) {
  if (service.can(route.needs)) return;
  std::vector<std::string> served;
  for (const Route& other : routes) {
    if (other.needs != Ability::any && service.can(other.needs)) served.emplace_back(other.path);
  }
  throw Failure(
      400,
      concat("the model \"", service.name, "\" cannot serve ", route.path, ", but serves ",
             ts::detail::comma_list(served),
             route.needs == Ability::embed && !service.speech ? ". To embed with it, give serve --task embed" : ""),
      "", "unsupported_route");
}

void run_post(const Route& route, const http::Request& request, Call call) {
  try {
    if (call.responder->cancel.stop_requested()) return;
    require_ability(call.service, route);
    call.body = route.needs == Ability::transcribe ? parse_form(request) : parse_object(request.body);
    if (const auto name = Fields(call.body).text("model"); name && !name->empty())
      call.adapter = adapter_for(call.service, *name);
    route.post(call);
  } catch (const std::exception&) {
    call.responder->respond(refusal(request.path, current_failure()));
  }
}

constexpr size_t worker_threads = 4;  // So that one huge request does not hold up the rest.

}  // namespace

Router::Router(Access access, size_t most_waiting)
    : access_(std::move(access)), workers_(worker_threads, most_waiting) {}

void Router::open(Service& service) {
  const std::scoped_lock lock(mutex_);
  service_ = &service;
}

void Router::close() {
  {
    const std::scoped_lock lock(mutex_);
    service_ = nullptr;
    absence_ = shutting_down();
  }
  workers_.join();
}

std::optional<http::Response> Router::screen(const http::Request& head) {
  const bool page = find_path(page_files, head.path) != nullptr;
  if (const auto failure = access_.check(head, !page && head.path != "/health")) return refusal(head.path, *failure);
  const Route* route = find_path(routes, head.path);
  if (route == nullptr && !page) return refuse(head, 404, "there is no route " + head.path);
  const bool post = route != nullptr && route->post != nullptr;
  if (post ? head.method == "POST" : head.method == "GET" || head.method == "HEAD") return std::nullopt;
  http::Response response = refuse(head, 405, concat(head.path, " takes ", post ? "POST" : "GET"));
  response.headers["Allow"] = post ? "POST" : "GET, HEAD";
  return response;
}

void Router::handle(http::Request request, std::shared_ptr<http::Responder> responder) {
  if (const PageFile* file = find_path(page_files, request.path)) return responder->respond(page_response(*file));
  const std::string path = request.path;
  const Route& route = *find_path(routes, path);
  try {
    const std::scoped_lock lock(mutex_);
    if (service_ == nullptr) throw Failure(absence_);
    if (route.get != nullptr) return responder->respond(route.get(*service_, path));
    auto task = [&route, request = std::move(request),
                 call = Call{*service_, route.path, {}, responder, Clock::now()}] { run_post(route, request, call); };
    if (!workers_.add(std::move(task))) throw Failure(429, "too many requests are waiting", "", "queue_full");
  } catch (const std::exception&) {
    responder->respond(refusal(path, current_failure()));
  }
}

http::Response Router::refuse(const http::Request& head, unsigned status, const std::string& message) {
  return refusal(head.path, {status, message});
}

}  // namespace server
