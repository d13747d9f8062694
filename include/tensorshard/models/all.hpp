// The list of all families.
#pragma once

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
#include "tensorshard/models/starcoder.hpp"
#include "tensorshard/models/t5.hpp"
#include "tensorshard/models/yuan.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

using All = AnyOf<Baichuan, Bloom, ChatGlm, CodeGen, Falcon, Gpt2, GptJ, GptNeoX, Llama, Mistral, Mixtral, Mpt, Opt,
                  Phi, Phi3, Qwen2, Qwen2Moe, Qwen3, Qwen3Moe, StarCoder, StarCoder2, T5, Yuan>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
