// The list of all families.
#pragma once

#include "tensorshard/models/arctic.hpp"
#include "tensorshard/models/baichuan.hpp"
#include "tensorshard/models/bart.hpp"
#include "tensorshard/models/bert.hpp"
#include "tensorshard/models/bloom.hpp"
#include "tensorshard/models/chatglm.hpp"
#include "tensorshard/models/deberta.hpp"
#include "tensorshard/models/deepseek.hpp"
#include "tensorshard/models/esm.hpp"
#include "tensorshard/models/falcon.hpp"
#include "tensorshard/models/gemma.hpp"
#include "tensorshard/models/gemma4.hpp"
#include "tensorshard/models/glm.hpp"
#include "tensorshard/models/glm4_moe.hpp"
#include "tensorshard/models/gpt2.hpp"
#include "tensorshard/models/gpt_neo.hpp"
#include "tensorshard/models/gpt_neox.hpp"
#include "tensorshard/models/gpt_oss.hpp"
#include "tensorshard/models/gptj.hpp"
#include "tensorshard/models/granite.hpp"
#include "tensorshard/models/hybrids.hpp"
#include "tensorshard/models/llama.hpp"
#include "tensorshard/models/llama4.hpp"
#include "tensorshard/models/ministral3.hpp"
#include "tensorshard/models/mistral.hpp"
#include "tensorshard/models/modern_bert.hpp"
#include "tensorshard/models/mpt.hpp"
#include "tensorshard/models/olmo.hpp"
#include "tensorshard/models/openai_gpt.hpp"
#include "tensorshard/models/opt.hpp"
#include "tensorshard/models/perceiver.hpp"
#include "tensorshard/models/phi.hpp"
#include "tensorshard/models/qwen.hpp"
#include "tensorshard/models/qwen1.hpp"
#include "tensorshard/models/smollm3.hpp"
#include "tensorshard/models/starcoder.hpp"
#include "tensorshard/models/t5.hpp"
#include "tensorshard/models/whisper.hpp"
#include "tensorshard/models/yuan.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

using Encoders = AnyOf<Albert, Bert, Deberta, DistilBert, Electra, Ernie, Esm, Luke, ModernBert, MpNet, NeZha,
                       Perceiver, Roberta, RoFormer, Splinter, Yoso>;
using EncoderDecoders = AnyOf<Bart, BigBirdPegasus, LongT5, M2M100, Marian, MBart, MT5, Pegasus, T5, Whisper>;

using All =
    AnyOf<Arctic, Baichuan, Bloom, ChatGlm, CodeGen, DeepSeekV2, DeepSeekV3, Falcon, Gemma2, Gemma3, Gemma4, Glm,
          Glm4Moe, Glm4MoeLite, Gpt2, GptJ, GptNeo, GptNeoX, GptOss, Granite, Llama, Llama4, Ministral3, Mistral,
          Mixtral, Mpt, Olmo2, Olmo3, OpenAiGpt, Opt, Phi, Phi3, Qwen1, Qwen2, Qwen2Moe, Qwen3, Qwen3Moe, Qwen3Vl,
          Qwen3VlMoe, SmolLm3, StarCoder, StarCoder2, Xglm, Yuan, Hybrids, EncoderDecoders, Encoders>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
