// The options of `embed`, `classify` and `rerank`.
#pragma once

#include "cli/encoding.hpp"
#include "cli/grammar.hpp"

namespace cli {

inline void add_encoding_options(CLI::App& app, EncodingArguments& arguments) {
  const bool ranks = app.get_name() == "rerank";
  CLI::App& group = *app.add_option_group(ranks ? "Documents" : "Texts", "One of these")->require_option(1);
  texts(group, "--prompt", "TEXT", ranks ? "A document; repeat it for more" : "A text; repeat it for a batch",
        arguments.prompts.texts);
  texts(group, "--prompt-file", "FILE", "A UTF-8 file that is one text; - for standard input", arguments.prompts.files);
  CLI::Option* input =
      option(group, "--input", "FILE", "A text on each line, or rows as JSON, CSV or TSV; - for standard input",
             [&](const std::string& text) { arguments.input.file = text; });
  CLI::Option* whole = repeated(ids(group, "--ids", "A whole sequence, with its special tokens",
                                    [&](Ids list) { arguments.ids.push_back(std::move(list)); }));
  repeated(ids(app, "--type-ids", "One list for each --ids [all 0]", [&](Ids list) {
    arguments.type_ids.push_back(std::move(list));
  }))->needs(whole);
  add_format_options(app, arguments.input);
  for (const char* name : {"--format", "--column"}) app.get_option(name)->needs(input);
  count(app, "--max-tokens", "Longer texts are truncated [the model's limit]", arguments.max_tokens, 1)
      ->excludes(whole);
  option(
      app, "--output", "FILE.npy",
      app.get_name() == "embed" ? "Write the vectors as a float32 matrix" : "Write the raw logits as a float32 matrix",
      [&](const std::string& text) { arguments.output = text; });
  app.add_flag("--json", arguments.json, "Print a line of JSON for each text");
}

inline void add_embed_options(CLI::App& app, EncodingArguments& arguments) {
  add_encoding_options(app, arguments);
  option(app, "--pooling", "", "In place of the folder's pooling and all that follows it",
         [&](const std::string& text) { arguments.pooling = text; })
      ->check(CLI::IsMember({"none", "mean", "cls", "last", "max", "weightedmean", "mean_sqrt_len_tokens"}));
  CLI::Option* prefix = option(app, "--prefix", "TEXT", "Goes before each text [the folder's default prompt]",
                               [&](const std::string& text) { arguments.prefix = text; })
                            ->excludes(app.get_option("--ids"));
  option(app, "--prompt-name", "NAME", "Instead, one of the folder's prompts, such as query",
         [&](const std::string& text) { arguments.prompt_name = text; })
      ->excludes(prefix, app.get_option("--ids"));
  count(app, "--dimensions", "Keep only the first so many of each vector", arguments.dimensions, 1);
  app.add_flag("--normalize", arguments.normalize, "Make unit vectors, even if the folder does not say so");
}

inline void add_classify_options(CLI::App& app, EncodingArguments& arguments) {
  add_encoding_options(app, arguments);
  texts(app, "--pair", "TEXT", "A second text, such as a question's context: one for all texts, or one for each",
        arguments.pairs)
      ->excludes(app.get_option("--ids"));
  option(app, "--pair-column", "NAME", "The rows' column of second texts [text_pair, or context]",
         [&](const std::string& text) { arguments.pair_column = text; })
      ->needs(app.get_option("--input"))
      ->excludes(app.get_option("--pair"));
  count(app, "--top", "The most labels for a text, or words for a mask [all labels, or 5 words]", arguments.top, 1);
}

inline void add_rerank_options(CLI::App& app, EncodingArguments& arguments) {
  add_encoding_options(app, arguments);
  option(app, "--query", "TEXT", "What the documents should answer [the rows' column query]",
         [&](const std::string& text) { arguments.query = text; })
      ->excludes(app.get_option("--ids"));
  count(app, "--top", "Print only the best so many [all; those of --input in their own order]", arguments.top, 1);
}

}  // namespace cli
