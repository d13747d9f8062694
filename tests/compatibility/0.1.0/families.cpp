// Own families, the library's, and those derived from the library's, against the samples' reference logits.
#include "helpers.hpp"
#include "tensorshard/models/all.hpp"
#include "tensorshard/models/baichuan.hpp"
#include "tensorshard/models/bloom.hpp"
#include "tensorshard/models/chatglm.hpp"
#include "tensorshard/models/falcon.hpp"
#include "tensorshard/models/gpt2.hpp"
#include "tensorshard/models/gpt_neox.hpp"
#include "tensorshard/models/gptj.hpp"
#include "tensorshard/models/llama.hpp"
#include "tensorshard/models/mistral.hpp"
#include "tensorshard/models/mpt.hpp"
#include "tensorshard/models/opt.hpp"
#include "tensorshard/models/phi.hpp"
#include "tensorshard/models/qwen.hpp"
#include "tensorshard/models/rope.hpp"
#include "tensorshard/models/starcoder.hpp"
#include "tensorshard/models/t5.hpp"
#include "tensorshard/models/yuan.hpp"
#include "tensorshard/runtime/model.hpp"

namespace release_0_1_0 {

TEST_CASE("own families give the reference's logits") {
  for (const std::string name : {"llama",
                                 "mistral-layer-types",
                                 "mixtral",
                                 "qwen2-moe",
                                 "qwen3-moe",
                                 "gpt2",
                                 "gpt2-layer-scale",
                                 "codegen",
                                 "bloom",
                                 "bloom-normed-residual",
                                 "falcon-rw",
                                 "pythia",
                                 "phi-qk-layernorm",
                                 "phi3-window",
                                 "baichuan2-7b",
                                 "yuan",
                                 "opt",
                                 "opt-350m",
                                 "galactica",
                                 "mpt-clipped",
                                 "mpt-storywriter",
                                 "t5"}) {
    CAPTURE(name);
    for (const ts::Options& options : {on_ranks(1), {.ranks = 2, .threads = 1, .sharding = ts::Sharding::megatron}})
      CHECK(error_of(ts::load<ts::f32, OwnFamilies>(sample_folder(name), options), sample(name)) < f32_error);
  }
}

template <class Family>
void check_family(const std::string& name) {
  CAPTURE(name);
  CHECK(error_of(ts::load<ts::f32, Family>(sample_folder(name), on_ranks(1)), sample(name)) < f32_error);
}

TEST_CASE("the library's families keep their names") {
  using namespace ts::models;
  check_family<Baichuan>("baichuan-13b");
  check_family<Baichuan7B>("baichuan-7b");
  check_family<Baichuan13B>("baichuan2-13b");
  check_family<Bloom>("bloom");
  check_family<ChatGlm>("chatglm");
  check_family<CodeGen>("codegen");
  check_family<Falcon>("falcon-11b");
  check_family<Falcon7B>("falcon-7b");
  check_family<Falcon40B>("falcon-40b");
  check_family<FalconRw>("falcon-rw");
  check_family<Gpt2>("gpt2");
  check_family<GptJ>("gptj");
  check_family<GptNeoX>("gpt-neox-20b");
  check_family<GptNeoXParallel>("pythia");
  check_family<GptNeoXSequential>("redpajama");
  check_family<Llama>("llama");
  check_family<Mistral>("mistral");
  check_family<Mixtral>("mixtral");
  check_family<Mpt>("mpt");
  check_family<Opt>("galactica");
  check_family<OptPreNorm>("opt");
  check_family<OptPostNorm>("opt-350m");
  check_family<Phi>("phi");
  check_family<Phi3>("phi3");
  check_family<Qwen2>("qwen2");
  check_family<Qwen2Moe>("qwen2-moe");
  check_family<Qwen3>("qwen3");
  check_family<Qwen3Moe>("qwen3-moe");
  check_family<StarCoder>("starcoder");
  check_family<StarCoder2>("starcoder2");
  check_family<T5>("t5-gated-silu");
  check_family<OriginalT5>("t5");
  check_family<FlanT5>("flan-t5");
  check_family<Yuan>("yuan");
}

/// Changes only the name.
template <class Base>
struct Renamed : Base {
  static constexpr std::string_view name = "renamed";
};

/// Changes a tag, a tensor's name and a dimension.
struct BaichuanFromLlama : ts::models::Llama {
  using Qkv = ts::FusedQkv<ts::QkvLayout::blocks>;
  static constexpr ts::TensorNames names = [] {
    ts::TensorNames own = Llama::names;
    own.qkv = "self_attn.W_pack";
    return own;
  }();

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"baichuan"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model = Llama::read(config);
    model.normalize_head = true;
    return model;
  }
};

struct SequentialNeoX : ts::models::GptNeoXParallel {
  using Block = ts::PreNorm;
  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"gpt_neox"}); }
};

/// Borrows members from a family that it does not derive from.
struct BorrowedYuan : OwnYuan {
  using Qkv = ts::models::Yuan::Qkv;
  static constexpr ts::TensorNames names = ts::models::Yuan::names;
  static ts::Dimensions read(const ts::Config& config) { return ts::models::Yuan::read(config); }
};

TEST_CASE("a family may derive from one of the library's") {
  check_family<BaichuanFromLlama>("baichuan2-7b");
  check_family<SequentialNeoX>("redpajama");
  check_family<BorrowedYuan>("yuan");
  check_family<Renamed<ts::models::Yuan>>("yuan");
  check_family<Renamed<ts::models::Qwen2Moe>>("qwen2-moe");
  check_family<Renamed<ts::models::FlanT5>>("flan-t5");
}

TEST_CASE("a list takes the first family that accepts") {
  using ts::models::Llama;
  const fs::path folder = sample_folder("llama");
  CHECK(ts::load<ts::f32, OwnOpt, Renamed<Llama>, Llama>(folder, on_ranks(1)).info().family == "renamed");
  CHECK(ts::Model<ts::AnyOf<ts::models::All, OwnLlama>, ts::f32>(folder).info().family == "Llama");
  check_fails<ts::Unsupported>([&] { ts::load<ts::f32, OwnOpt>(folder); }, {"llama"});
  check_fails<ts::Unsupported>([&] { ts::load<ts::f32, OwnNeoX>(sample_folder("redpajama")); }, {"must be parallel"});
}

}  // namespace release_0_1_0
