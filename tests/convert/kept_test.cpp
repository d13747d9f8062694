// Pre-sharded folders that release 0.1.0 wrote. They are never made again: see tests/reference/make_kept_samples.py.
#include <cstring>

#include "convert/helpers.hpp"
#include "models/helpers.hpp"
#include "support/threads.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/convert/merge.hpp"

namespace kept_test {

namespace fs = std::filesystem;
using namespace models_test;
using tensorshard::detail::concat;

struct Kept {
  std::string name;
  std::string dtype;
  Layout layout;

  [[nodiscard]] std::string label() const { return concat(name, "-", dtype); }
  [[nodiscard]] fs::path folder() const { return support::data_folder() / "sharded/version-1" / label(); }
  [[nodiscard]] fs::path decoded_logits() const {
    return support::data_folder() / "sharded/logits" / (label() + ".f32");
  }
  /// Whether `expected` is for exactly these weights. Baichuan is not in transformers, and has only its original's.
  [[nodiscard]] bool has_reference() const { return name != "baichuan2-7b"; }

  /// The sample; if it is quantised, with the logits of transformers on the weights that a NumPy reader decoded.
  [[nodiscard]] Sample expected() const {
    Sample model = sample(name);
    if (!dtype.starts_with("int") || !has_reference()) return model;
    const std::string bytes = support::read_file(decoded_logits());
    REQUIRE(bytes.size() == model.logits.size() * sizeof(float));
    std::memcpy(model.logits.data(), bytes.data(), bytes.size());
    return model;
  }
};

std::vector<Kept> all_kept() {
  return {{"baichuan2-7b", "int8", {2, megatron}},          // Fused in blocks; a normalised head.
          {"codegen", "int4", {2}},                         // Fused in quarters.
          {"falcon-40b", "int4", {2, megatron}},            // Fused by head, with groups of queries.
          {"gpt2", "int4", {3}},                            // Transposed.
          {"gpt2-layer-scale", "int8", {2, megatron}},      // Transposed, and split by column.
          {"mixtral", "bf16", {2, exact, 512, 1, 2}},       // Whole experts.
          {"phi3-window", "f16", {3}},                      // Gate and up fused; a kv head on two ranks.
          {"qwen2-moe", "int4", {4, megatron, 512, 1, 2}},  // Experts split within groups; a shared expert.
          {"t5", "int4", {2}},                              // An encoder.
          {"yuan", "bf16", {2}}};                           // Convolutions.
}

TEST_CASE("every kept folder is tested") {
  const fs::directory_iterator folders(support::data_folder() / "sharded/version-1");
  CHECK(static_cast<size_t>(std::distance(folders, {})) == all_kept().size());
}

TEST_CASE("folders of format version 1 merge into all their weights") {
  for (const Kept& kept : all_kept()) {
    INFO(kept.label());
    const support::ScratchFolder scratch;
    CHECK(ts::merge(kept.folder(), scratch / "merged").tensors == sample(kept.name).tensors.size());
    convert_support::check_weights(checkpoint_support::safetensors_at(scratch / "merged/model.safetensors"),
                                   sample(kept.name), kept.dtype);
  }
}

TEST_CASE("folders of format version 1 give the reference's logits, in their own layout and in others") {
  for (const Kept& kept : all_kept()) {
    const Sample model = kept.expected();
    for (const Layout& layout : {kept.layout, Layout{1}, Layout{5}, Layout{3, megatron}}) {
      INFO(kept.label(), " on ", layout);
      const auto errors = [&](std::string_view dtype) {
        return errors_of(compiled::open_engine(kept.folder(), dtype, layout.options()), model);
      };
      CHECK(errors("f32").back() < (kept.has_reference() ? f32_error : 0.05));
      // Narrow dtypes also round the activations, which may flip a router in a few rows.
      const std::vector<double> narrow = errors(kept.dtype);
      CHECK(narrow[narrow.size() * 3 / 4] < 0.05);
    }
  }
}

TEST_CASE("a rank of a version 1 folder needs no other rank's file") {
  for (const Kept& kept : all_kept()) {
    INFO(kept.label());
    const size_t ranks = kept.layout.ranks;
    const support::ScratchFolder hosts;
    for (size_t rank = 0; rank < ranks; ++rank) {
      fs::create_directory(hosts / concat(rank));
      const std::string own = concat("rank-0000", rank, "-of-0000", ranks, ".safetensors");
      for (const std::string& file : {own, {"common.safetensors"}, {"tensorshard.json"}, {"config.json"}})
        fs::copy(kept.folder() / file, hosts / concat(rank));
    }
    const Sample& model = sample(kept.name);
    const ts::Options options = kept.layout.options();
    std::vector<std::vector<float>> logits(ranks);
    const auto errors = support::on_shm_ranks(ranks, [&](ts::comm::Shm& end) {
      logits[end.rank()] = logits_of(
          compiled::open_engine(hosts / concat(end.rank()), kept.dtype, options, ts::detail::erase(end)), model);
    });
    for (const std::string& error : errors) CHECK_MESSAGE(error.empty(), error);
    CHECK(logits == std::vector(ranks, logits_of(compiled::open_engine(kept.folder(), kept.dtype, options), model)));
  }
}

}  // namespace kept_test
