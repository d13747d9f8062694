// Folders with a manifest: pre-sharded models, training checkpoints, and DeepSpeed's inference folders.
#include "fuzz/read_weights.hpp"
#include "tensorshard/checkpoint/open.hpp"

namespace fuzz::manifests {

std::vector<Folder> seeds() {
  std::vector<Folder> all{sample_folder("train/saves/version1")};
  for (const std::string& name : sample_names("sharded/version-1")) {
    all.push_back(sample_folder("sharded/version-1/" + name));
  }
  for (Folder& folder : all) {
    for (const char* unread : {"config.json", "generation_config.json", ".tensorshard-files"}) folder.erase(unread);
  }
  for (const std::string& name : sample_names("deepspeed")) {
    if (name.starts_with("inference") || name.starts_with("kernel")) all.push_back(sample_folder("deepspeed/" + name));
  }
  return all;
}

void run(const fs::path& folder) {
  const auto checkpoint = tensorshard::detail::open_checkpoint(folder);
  read_weights(*checkpoint);
  if (const auto* sharded = dynamic_cast<const tensorshard::detail::ShardedCheckpoint*>(checkpoint.get())) {
    sharded->require_all();
    for (const auto& [name, info] : sharded->tensors()) {
      for (const size_t column : sharded->outlier_columns_of(name)) {
        require(column < sharded->tensor(name).whole().columns.last, "an outlier column lies within its tensor");
      }
    }
    std::ignore = sharded->details().get<size_t>("step", 0);
  }
}

const bool is_set = set_target({seeds, run});

}  // namespace fuzz::manifests
