// shard and merge.
#include "helpers.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/convert/shard.hpp"

namespace release_0_1_0 {

TEST_CASE("a user's family is sharded and merged") {
  for (const std::string name : {"yuan", "gpt2", "t5", "qwen2-moe"}) {
    CAPTURE(name);
    const support::Sample& model = sample(name);
    const ScratchFolder scratch;
    const ts::ShardReport sharded =
        ts::shard<ts::f32, OwnYuan, OwnFamilies>(sample_folder(name), scratch / "sharded", {.ranks = 3});
    CHECK((sharded.ranks == 3 && sharded.tensors == model.tensors.size() && sharded.bytes > 0));
    CHECK(error_of(ts::load<ts::f32, OwnFamilies>(scratch / "sharded", on_ranks(2)), model) < f32_error);

    const ts::MergeReport merged = ts::merge(scratch / "sharded", scratch / "merged");
    CHECK((merged.kind == "tensorshard presharded" && merged.tensors == model.tensors.size() && merged.bytes > 0));
    CHECK(error_of(ts::load<ts::f32, ts::models::All>(scratch / "merged", on_ranks(1)), model) < f32_error);
  }
}

TEST_CASE("a save of DeepSpeed's is merged") {
  const ScratchFolder scratch;
  bool reported = false;
  const ts::MergeOptions options{.tag = "global_step3",
                                 .on_progress = [&](const ts::Progress&) { return reported = true; }};
  const ts::MergeReport report = ts::merge(support::data_folder() / "train/saves/zero3", scratch / "merged", options);
  CHECK((report.kind == "DeepSpeed ZeRO stage 3" && report.version == "0.20.3" && reported));
}

}  // namespace release_0_1_0
