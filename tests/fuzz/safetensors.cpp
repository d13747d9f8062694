// safetensors files: alone, behind an index, as numbered shards, and quantised.
#include "checkpoint/file_bytes.hpp"
#include "fuzz/read_weights.hpp"
#include "tensorshard/checkpoint/open.hpp"

namespace fuzz::safetensors {

std::vector<Folder> seeds() {
  const auto one_tensor = [](const std::string& name) {
    return file_bytes::safetensors(
        R"({"__metadata__":{"format":"pt"},")" + name + R"(":{"dtype":"F16","shape":[2,1,3],"data_offsets":[0,12]}})",
        "twelve bytes");
  };
  const Folder numbered{{"model-00001-of-00002.safetensors", one_tensor("a")},
                        {"model-00002-of-00002.safetensors", one_tensor("b")}};
  Folder indexed = numbered;
  indexed["model.safetensors.index.json"] = R"({"metadata": {"total_size": 24},
      "weight_map": {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}})";
  std::vector<Folder> folders{{{"model.safetensors", sample_file("checkpoint/types.safetensors")}},
                              {{"model.safetensors", one_tensor("a")}},
                              numbered,
                              indexed};
  for (const std::string name : {"awq", "compressed", "fp8", "gptq-experts", "mlx-experts", "nf4"}) {
    Folder& quantised = folders.emplace_back();
    for (const char* file : {"config.json", "model.safetensors"})
      quantised[file] = sample_file("quantised/" + name + "/" + file);
  }
  return folders;
}

void run(const fs::path& folder) { read_weights(*tensorshard::detail::open_checkpoint(folder)); }

const bool is_set = set_target({seeds, run});

}  // namespace fuzz::safetensors
