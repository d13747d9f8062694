// From --model, --revision and --adapter to folders, for the command `download` and for all that load.
#include "cli/console.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "tensorshard/checkpoint/open.hpp"
#include "tensorshard/text/hub.hpp"

namespace cli {
namespace {

/// "owner/name" or "name", perhaps with ":tag", unless it starts with a folder that exists: then it is a mistyped path.
bool could_be_hub_name(const std::string& tagged) {
  const std::string name = tagged.substr(0, tagged.find(':'));
  if (name == tagged && ts::detail::gguf::FileName::of(name)) return false;
  if (name.empty() || name.find_first_of("./~") == 0 || name.ends_with('/') || name.ends_with(".json")) return false;
  const size_t slash = name.find('/');
  if (slash == std::string::npos) return true;
  return slash == name.rfind('/') && !ts::detail::is_folder(name.substr(0, slash));
}

std::filesystem::path find_or_download(const ModelArguments& model, Needs needs) {
  if (ts::detail::is_present(model.model)) {
    if (model.revision.empty() && !needs.verified) return model.model;
    throw UsageError(ts::detail::concat(needs.verified ? "--verify" : "--revision", " is for a name on the hub, but ",
                                        model.model, " is on this disk"));
  }
  if (!could_be_hub_name(model.model))
    ts::detail::fail<ts::FileError>(needs.adapter                                 ? "the adapter folder "
                                    : ts::detail::gguf::FileName::of(model.model) ? "the file "
                                                                                  : "the model folder ",
                                    model.model, " does not exist");
  ts::HubOptions options{.weights = needs.weights && !model.options.random_weights,
                         .tokenizer = needs.tokenizer,
                         .on_progress = progress_bar(),
                         .on_warning = warn,
                         .verify = needs.verified && job().host_rank() == 0,
                         .adapter = needs.adapter};
  if (!model.revision.empty()) options.revision = model.revision;
  if (options.weights) {
    options.on_config = [&](const std::filesystem::path& folder) { check_model(model, folder); };
  }
  return ts::download(model.model, options);
}

/// Of a snapshot in the cache, or of a file in one.
std::string commit_of(std::filesystem::path path) {
  while (path.has_relative_path() && path.parent_path().filename() != "snapshots") path = path.parent_path();
  return path.filename();
}

/// One host may fall back to its cache while another fetches a newer commit. `commit` is empty for a local folder.
void require_one_commit(const std::string& name, const std::string& commit) {
  std::string first = commit;
  first.resize(40);
  job().broadcast(first, 0);
  if (commit.empty() || first[0] == '\0' || first == commit) return;
  ts::detail::fail<ts::FileError>("this host has commit ", commit, " of ", name, ", but rank 0 has ", first,
                                  ": name one with --revision");
}

}  // namespace

std::filesystem::path find_model(const ModelArguments& model, Needs needs) {
  const bool first_on_host = job().host_rank() == 0;
  if (!first_on_host) job().barrier();
  std::filesystem::path folder = find_or_download(model, needs);
  if (first_on_host) job().barrier();
  require_one_commit(model.model, folder == model.model ? "" : commit_of(folder));
  // A family that is not supported is the real cause of whatever its tokenizer would be refused for.
  if (needs.weights && (ts::detail::is_present(folder / "config.json") || !ts::detail::gguf::find_file(folder).empty()))
    check_model(model, folder);
  return folder;
}

ModelArguments with_adapters(ModelArguments model, bool named) {
  std::vector<std::string> given = std::exchange(model.adapters, {});
  if (!named && given.size() > 1) throw UsageError("--adapter: only serve and plan take more than one");
  if (const std::string folder = model.model; ts::detail::has_adapter(folder) && !ts::detail::has_weights(folder)) {
    if (!named && !given.empty()) throw UsageError(folder + " is an adapter itself: leave out --adapter");
    model.options.adapters.push_back({folder});
    model.model = ts::detail::base_of_adapter(folder);
    if (!ts::detail::is_present(model.model) && !could_be_hub_name(model.model)) {
      ts::detail::fail<ts::FileError>(
          folder, " holds a PEFT adapter for ",
          model.model.empty() ? "a model that it does not name" : model.model + ", which is not here",
          ": name that model in its place, and add --adapter ", folder);
    }
    if (model.revision.empty() && !ts::detail::is_present(model.model))
      model.revision =
          ts::Config(folder / std::filesystem::path(ts::detail::adapter_config_name)).get<std::string>("revision", "");
  }
  for (const std::string& text : given) {
    const size_t equals = ts::detail::is_present(text) ? std::string::npos : text.find('=');
    if (equals != std::string::npos && !named) throw UsageError("--adapter: only serve and plan take NAME=FOLDER");
    ModelArguments adapter;
    adapter.model = equals == std::string::npos ? text : text.substr(equals + 1);
    if (equals == 0 || adapter.model.empty())
      throw UsageError("--adapter: \"" + text + "\" is not FOLDER or NAME=FOLDER");
    model.options.adapters.push_back(
        {adapter.model == "none" ? "" : find_model(adapter, {.weights = false, .tokenizer = true, .adapter = true}),
         equals == std::string::npos ? "" : text.substr(0, equals)});
  }
  return model;
}

void download(const ModelArguments& model, bool verify) {
  print(find_model(model, {.tokenizer = true, .verified = verify}).string() + "\n");
}

}  // namespace cli
