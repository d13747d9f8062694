// The list of all families.
#pragma once

#include "tensorshard/models/baichuan.hpp"
#include "tensorshard/models/bloom.hpp"
#include "tensorshard/models/chatglm.hpp"
#include "tensorshard/models/falcon.hpp"
#include "tensorshard/models/gemma.hpp"
#include "tensorshard/models/glm.hpp"
#include "tensorshard/models/gpt2.hpp"
#include "tensorshard/models/gpt_neo.hpp"
#include "tensorshard/models/gpt_neox.hpp"
#include "tensorshard/models/gptj.hpp"
#include "tensorshard/models/granite.hpp"
#include "tensorshard/models/llama.hpp"
#include "tensorshard/models/ministral3.hpp"
#include "tensorshard/models/mistral.hpp"
#include "tensorshard/models/mpt.hpp"
#include "tensorshard/models/olmo.hpp"
#include "tensorshard/models/openai_gpt.hpp"
#include "tensorshard/models/opt.hpp"
#include "tensorshard/models/phi.hpp"
#include "tensorshard/models/qwen.hpp"
#include "tensorshard/models/smollm3.hpp"
#include "tensorshard/models/starcoder.hpp"
#include "tensorshard/models/t5.hpp"
#include "tensorshard/models/yuan.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

using All = AnyOf<Baichuan, Bloom, ChatGlm, CodeGen, Falcon, Gemma2, Gemma3, Glm, Gpt2, GptJ, GptNeo, GptNeoX, Granite,
                  Llama, Ministral3, Mistral, Mixtral, Mpt, Olmo2, Olmo3, OpenAiGpt, Opt, Phi, Phi3, Qwen2, Qwen2Moe,
                  Qwen3, Qwen3Moe, SmolLm3, StarCoder, StarCoder2, T5, Yuan>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
