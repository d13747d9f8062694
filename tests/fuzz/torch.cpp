// Zip archives and pickles: PyTorch's files, and DeepSpeed's training saves with their patterns.
#include "fuzz/read_weights.hpp"
#include "tensorshard/checkpoint/deepspeed/training.hpp"
#include "tensorshard/checkpoint/open.hpp"

namespace fuzz::torch {

std::vector<Folder> seeds() {
  std::vector<Folder> all;
  for (const std::string& name : sample_names("checkpoint")) {
    if (name.ends_with(".bin")) all.push_back({{"pytorch_model.bin", sample_file("checkpoint/" + name)}});
  }
  for (const std::string& name : sample_names("deepspeed")) {
    Folder folder = sample_folder("deepspeed/" + name);
    if (!name.starts_with("inference") && !name.starts_with("kernel")) all.push_back(std::move(folder));
  }
  for (const std::string name : {"zero2", "zero3"})
    all.push_back(sample_folder("train/saves/" + name));  // With moments.
  return all;
}

void run(const fs::path& folder) {
  using namespace tensorshard::detail;
  const std::optional<SaveFolder> save = find_save(folder, "");
  if (!save) return read_weights(*open_checkpoint(folder));
  const tensorshard::Config config = config_if_any(folder);
  read_weights(*DeepSpeedReader::open(*save, config, [](std::string_view) {}).weights);
  if (const auto moment = DeepSpeedReader::open_moment(*save, config, "exp_avg")) {
    read_weights(*moment);
    std::ignore = DeepSpeedReader::optimizer_steps(*save);
  }
}

const bool is_set = set_target({seeds, run});

}  // namespace fuzz::torch
