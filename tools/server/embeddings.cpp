// POST /v1/embeddings in OpenAI's shape, /v1/rerank in Cohere's and Jina's, and /classify.
#include "cli/encoding_json.hpp"
#include "server/routes.hpp"

namespace server {
namespace {

constexpr size_t most_texts = 2048;  // Of one request, as at OpenAI.

using ResultRows = ts::MatrixView<const float>;

std::string to_base64(std::span<const std::byte> bytes) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    size_t bits = 0;
    for (size_t byte = at; byte < at + 3; ++byte)
      bits = (bits << 8U) | (byte < bytes.size() ? std::to_integer<size_t>(bytes[byte]) : 0);
    for (size_t digit = 0; digit < 4; ++digit)
      text += at + digit <= bytes.size() ? digits[(bits >> (18 - 6 * digit)) & 63U] : '=';
  }
  return text;
}

/// The items of `field`, which may also be one text or one list of ids. `prepare` gets each.
std::vector<ts::Passage> passages_in(const Call& call, const Fields& request, const char* field,
                                     ts::detail::FunctionRef<ts::Passage(const Json& item)> prepare) {
  const Json& given = request.require(field);
  const bool truncates = request.flag("truncate").value_or(true);
  const bool single = !given.is_array() || (!given.empty() && given[0].is_number());
  const size_t count = single ? 1 : given.size();
  if (count == 0 || count > most_texts) request.refuse(field, concat("must have from 1 to ", most_texts, " texts"));
  std::vector<ts::Passage> passages;
  for (size_t index = 0; index < count; ++index) {
    const std::string name = single ? field : concat(field, "[", index, "]");
    try {
      passages.push_back(prepare(single ? given : given[index]));
    } catch (const ts::InvalidArgument& error) {
      throw FieldError(name, concat(name, ": ", error.what()));
    }
    const auto [tokens, dropped] = passages.back().usage();
    if (dropped == 0 || truncates) continue;
    throw Failure(400,
                  concat(name, " is too long: ", tokens + dropped,
                         " tokens, but the model's maximum context length is ", call.service.context, " tokens"),
                  name, "context_length_exceeded");
  }
  return passages;
}

ts::Passage passage_of_ids(const Service& service, const Json& item) {
  std::optional<Ids> ids = cli::as_ids(item);
  if (!ids) throw ts::InvalidArgument("it must be a string, or an array of token ids");
  service.check_prompt(*ids, false, "input");
  return service.encoder().prepare_ids(std::move(*ids));
}

/// A string, or an object with a "text".
const std::string& document_text(const Json& document) {
  const Json& text = document.is_object() && document.contains("text") ? document.at("text") : document;
  if (!text.is_string()) throw ts::InvalidArgument("it must be a string, or an object with a \"text\"");
  return text.get_ref<const std::string&>();
}

std::function<Json(std::vector<Json>)> list_body(const Service& service) {
  return [&service](std::vector<Json> results) {
    return Json{{"object", "list"}, {"model", service.name}, {"data", std::move(results)}};
  };
}

}  // namespace

void embeddings(Call& call) {
  const ts::TextEncoder& encoder = call.service.encoder();
  const Fields request(call.body);
  const std::string format = request.text("encoding_format").value_or("float");
  if (format != "float" && format != "base64") request.refuse("encoding_format", "must be float or base64");
  ts::EmbedOptions options{.dimensions = request.count("dimensions", 1).value_or(0),
                           .normalize = request.flag("normalize").value_or(false)};
  if (const auto name = request.text("prompt_name")) options.prompt = encoder.prompt(*name);
  auto passages = passages_in(call, request, "input", [&](const Json& item) {
    return item.is_string() ? encoder.prepare({item.get<std::string>()}, options.prompt)
                            : passage_of_ids(call.service, item);
  });
  const auto result_of = [&encoder, options, packed = format == "base64"](const ts::Passage& passage, ResultRows rows) {
    const std::vector<float> vector = encoder.embedding(passage, rows, options).values;
    return Json{{"object", "embedding"},
                {"embedding", packed ? Json(to_base64(std::as_bytes(std::span(vector)))) : cli::vector_json(vector)}};
  };
  call.service.encoding->add(
      {call.path, call.responder, call.arrival, std::move(passages), result_of, list_body(call.service)});
}

void classify(Call& call) {
  const ts::TextEncoder& encoder = call.service.encoder();
  const Fields request(call.body);
  const size_t top = request.count("top_n", 1, most_texts).value_or(0);
  auto passages = passages_in(call, request, "input", [&](const Json& item) {
    if (item.is_array()) return passage_of_ids(call.service, item);
    return encoder.prepare({document_text(item), item.is_object() ? Fields(item).text("text_pair") : std::nullopt});
  });
  const auto result_of = [&encoder, top](const ts::Passage& passage, ResultRows rows) {
    Json result;
    cli::add_classification(result, encoder.classification(passage, rows, top), encoder.info().head);
    return result;
  };
  call.service.encoding->add(
      {call.path, call.responder, call.arrival, std::move(passages), result_of, list_body(call.service)});
}

void rerank(Call& call) {
  const ts::TextEncoder& encoder = call.service.encoder();
  const Fields request(call.body);
  const std::string query = required_text(request, "query");
  const size_t top = request.count("top_n").value_or(0);
  const bool returns_documents = request.flag("return_documents").value_or(true);
  std::vector<std::string> documents;
  auto passages = passages_in(call, request, "documents", [&](const Json& item) {
    // The query is tokenised again for each document.
    if (query.size() * (documents.size() + 1) > ts::detail::max_document_bytes)
      throw ts::InvalidArgument("the query is too long for so many documents");
    return encoder.prepare({query, documents.emplace_back(document_text(item))});
  });
  if (!returns_documents) documents.clear();
  const auto result_of = [&encoder](const ts::Passage& /*passage*/, ResultRows rows) {
    return Json{{"relevance_score", cli::float_json(encoder.relevance(rows))}};
  };
  auto body_of = [&service = call.service, top, documents = std::move(documents)](std::vector<Json> results) {
    for (size_t index = 0; index < documents.size(); ++index) results[index]["document"]["text"] = documents[index];
    std::ranges::sort(results, {}, [](const Json& result) {
      return std::pair(-result.at("relevance_score").get<double>(), result.at("index").get<size_t>());
    });
    if (top != 0 && top < results.size()) results.resize(top);
    return Json{{"object", "list"}, {"model", service.name}, {"results", std::move(results)}};
  };
  call.service.encoding->add(
      {call.path, call.responder, call.arrival, std::move(passages), result_of, std::move(body_of)});
}

}  // namespace server
