#!/usr/bin/env python3
"""Write the samples in tests/data/gguf: tiny models as llama.cpp's converter writes them, and two vocabularies.

Usage: make_gguf.py SOURCES PROGRAMS     (needs torch, transformers 5, tokenizers and sentencepiece)

SOURCES is a copy of llama.cpp, for its converter, and PROGRAMS has its llama-tokenize and llama-gguf-split. In
expected.json, the logits are transformers' for the model before it was converted, and the ids are llama-tokenize's.
"""

import argparse
import importlib
import io
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import sentencepiece
import tokenizers
import torch
import transformers as hf
from make_models import from_transformers, spread_of, weights
from model_samples import eager

ROOT = Path(__file__).parent.parent.parent
OUTPUT = ROOT / "tests" / "data" / "gguf"
IDS = [3, 17, 8, 22, 5, 11, 4, 19, 7, 13, 21, 6]
TEXT = (
    " It's McCoy's 1234567 (or 89$) `ranks`, I'LL say:\r\n\n  x+=y/2;\t//naïve 分片かな 한글 क!Yes\n"
    "<think>a </s><s>b<|im_end|> <|user|>  c   \U0001f600 "
)
TEMPLATE = "{{ bos_token }}{% for m in messages %}<|user|>{{ m.content }}{{ eos_token }}{% endfor %}"
ADDED = {"<|im_end|>": 3, "<|user|>": 3, "<think>": 4, "<|endoftext|>": 3}  # With their token types.

SIZES = dict(vocab_size=23, hidden_size=16, intermediate_size=12, num_hidden_layers=1, max_position_embeddings=64)
SIZES |= dict(num_attention_heads=2, num_key_value_heads=1, bos_token_id=1, eos_token_id=2, pad_token_id=0)
GPT = dict(vocab_size=23, n_embd=8, n_layer=1, n_head=2, n_positions=16, n_ctx=16, layer_norm_epsilon=0.01)
EXPERTS = dict(num_experts=3, num_experts_per_tok=2, moe_intermediate_size=8)
GEMMA = dict(hidden_size=8, intermediate_size=4, head_dim=6, query_pre_attn_scalar=6, sliding_window=3)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=16)
LLAMA3 = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
LONG = dict(type="longrope", short_factor=[1.0, 1.5, 2.0], long_factor=[3.0, 4.0, 9.0])


def model(model_type, **keys):
    return dict(model_type=model_type, rms_norm_eps=0.01, rope_theta=100.0) | SIZES | keys


MODELS = {
    "chatglm": model("glm", head_dim=8, rms_norm_eps=1e-5, rope_theta=1e4),  # The converter assumes these two.
    "gemma2": model("gemma2", **GEMMA, num_hidden_layers=2, rope_theta=1e4)
    | dict(attn_logit_softcapping=0.5, final_logit_softcapping=2.0),
    "gemma3": model(
        "gemma3_text",
        **GEMMA,
        num_hidden_layers=6,
        rope_local_base_freq=30.0,
        rope_scaling=dict(rope_type="linear", factor=8.0),
    ),
    "gpt2": dict(model_type="gpt2") | GPT,
    "gpt2-q8_0": dict(model_type="gpt2") | GPT | dict(n_embd=32),
    "granite": model(
        "granite", attention_multiplier=0.6, embedding_multiplier=3.0, residual_multiplier=0.4, logits_scaling=2.0
    ),
    "llama": model("llama", num_attention_heads=4, num_key_value_heads=2, head_dim=6, vocab_size=None),
    "llama-biases": model("llama", attention_bias=True, mlp_bias=True, tie_word_embeddings=True),
    "llama-fused": model("llama", attention_bias=True),
    "llama3": model("llama", rope_scaling=LLAMA3 | dict(original_max_position_embeddings=32)),
    "ministral3": model(
        "ministral3",
        head_dim=8,
        rope_parameters=YARN
        | dict(rope_theta=100.0, original_max_position_embeddings=4, factor=16.0)
        | dict(mscale=1.0, mscale_all_dim=0.5, llama_4_scaling_beta=0.5),
    ),
    "mixtral-q8_0": model("mixtral", hidden_size=32, intermediate_size=32, num_local_experts=3, num_experts_per_tok=2),
    "olmo2": model("olmo2"),
    "olmo3": model("olmo3", num_hidden_layers=2, rope_theta=5e5, rope_scaling=YARN)
    | dict(sliding_window=3, layer_types=["full_attention", "sliding_attention"]),
    "phi2": model("phi", num_key_value_heads=2, intermediate_size=64, layer_norm_eps=0.01, rope_theta=1e4)
    | dict(partial_rotary_factor=0.5),
    "phi3": model(
        "phi3", rope_scaling=LONG, original_max_position_embeddings=8, partial_rotary_factor=0.75, sliding_window=5
    ),
    "qwen2": model("qwen2", vocab_size=None, tie_word_embeddings=True),
    "qwen2moe": model("qwen2_moe", **EXPERTS, shared_expert_intermediate_size=10),
    "qwen3": model("qwen3", head_dim=12, rope_scaling=YARN | dict(beta_fast=2.0, beta_slow=0.5)),
    "qwen3moe": model("qwen3_moe", **EXPERTS, norm_topk_prob=True),
    "smollm3": model("smollm3", hidden_size=8, intermediate_size=4, num_hidden_layers=4),
    "starcoder": dict(model_type="gpt_bigcode") | GPT,
    "starcoder2": model("starcoder2", norm_epsilon=0.01),
}
for config in MODELS.values():
    if config["model_type"] in ("phi", "starcoder2"):
        del config["rms_norm_eps"]


def sentencepiece_vocabulary():
    stream = io.BytesIO()
    lines = iter([re.sub(r"<.*?>|[分\U0001f600]", "", TEXT), "the ranks say yes   to the rank"])
    options = dict(model_type="bpe", vocab_size=340, byte_fallback=True, remove_extra_whitespaces=False, minloglevel=2)
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_writer=stream, **options)
    trained = sentencepiece.SentencePieceProcessor(model_proto=stream.getvalue())
    ids = range(trained.vocab_size())
    return dict(
        tokenizer_model="llama",
        token_list=[*map(trained.id_to_piece, ids), *ADDED],
        token_scores=[*map(trained.get_score, ids), *[-1000.0] * len(ADDED)],
        token_types=[2, 3, 3, *(6 if trained.is_byte(id) else 1 for id in ids[3:]), *ADDED.values()],
    )


def byte_level_vocabulary(pre):
    """Every pair of neighbours in the text has a merge if it can, so that each cut shows in the ids."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelled = byte_level.pre_tokenize_str(re.sub("<.*?>", "", TEXT))[0][0]
    pairs = list(dict.fromkeys(zip(spelled, spelled[1:], strict=False)))
    merges = pairs[::2] + pairs[1::2]
    plain = [*sorted(byte_level.alphabet()), *map("".join, merges), "123", "Yes"]  # No merge gives the last two.
    return dict(
        tokenizer_model="gpt2",
        tokenizer_pre=pre,
        token_list=["<pad>", "<s>", "</s>", *plain, *ADDED, "[PAD]0"],
        token_types=[3, 3, 3, *[1] * len(plain), *ADDED.values(), 5],
        token_merges=[" ".join(merge) for merge in merges],
    )


def add_vocabulary(writer, vocabulary):
    for key, value in (vocabulary | dict(bos_token_id=1, eos_token_id=2, chat_template=TEMPLATE)).items():
        getattr(writer, f"add_{key}")(value)


def convert(name, config, vocabulary, scratch):
    """Returns the logits at the last of IDS."""
    gguf, converter = importlib.import_module("gguf"), importlib.import_module("conversion")
    quantised = name.endswith("q8_0")
    sample = eager(config | dict(vocab_size=len(vocabulary["token_list"])) if vocabulary else config)

    def make_tensor(key, shape):
        values = weights(0, key, spread_of(sample, key, shape), shape)
        if not quantised or len(shape) == 1 or key.endswith(("gate.weight", "wpe.weight")):
            return values
        turn = np.transpose if ".c_" in key else np.asarray  # GPT-2's matrices are [in, out].
        kind = gguf.GGMLQuantizationType.Q8_0  # So that the converter rounds nothing.
        return torch.from_numpy(turn(gguf.dequantize(gguf.quantize(turn(values.numpy()), kind), kind)).copy())

    original = from_transformers(sample, lambda stored: {key: make_tensor(key, t.shape) for key, t in stored.items()})
    folder = scratch / name
    original.eval().save_pretrained(folder)
    if vocabulary:
        (folder / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20, "top_p": 0.9}')
    (folder / "tokenizer.json").write_text(json.dumps(dict(model=dict(vocab=[0] * 23), added_tokens=[])))
    kind = converter.get_model_class(type(original).__name__)
    file_type = gguf.LlamaFileType.MOSTLY_Q8_0 if quantised else gguf.LlamaFileType.MOSTLY_BF16
    fused = dict(fuse_qkv=True) if name.endswith("fused") else {}
    outer = kind(folder, file_type, OUTPUT / f"{name}.gguf", eager=True, model_name="tiny", **fused)
    inner = getattr(outer, "impl", outer)
    inner.set_vocab = lambda: add_vocabulary(inner.gguf_writer, vocabulary) if vocabulary else None
    outer.write()
    return [float(f"{logit:.7g}") for logit in original(torch.tensor([IDS])).logits[0, -1]]


def write_vocabulary(path, vocabulary):
    writer = importlib.import_module("gguf").GGUFWriter(path, "llama")
    add_vocabulary(writer, vocabulary)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path)
    parser.add_argument("programs", type=Path)
    arguments = parser.parse_args()
    sys.path[:0] = [str(arguments.sources / "gguf-py"), str(arguments.sources)]
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    OUTPUT.mkdir(exist_ok=True)

    def run(program, *words):
        return subprocess.run([arguments.programs / program, *words], capture_output=True, check=True).stdout

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "text").write_bytes(TEXT.encode())

        def ids_of(vocabulary):
            write_vocabulary(scratch / "v.gguf", vocabulary)
            words = "-m", scratch / "v.gguf", "-f", scratch / "text", "--ids", "--no-escape"
            return json.loads(run("llama-tokenize", *words))

        pieces = sentencepiece_vocabulary()
        vocabularies = dict(llama=pieces, qwen2=byte_level_vocabulary("llama-bpe"))
        logits = {name: convert(name, config, vocabularies.get(name), scratch) for name, config in MODELS.items()}
        run("llama-gguf-split", "--split-max-tensors", "7", OUTPUT / "llama-biases.gguf", OUTPUT / "split")
        write_vocabulary(OUTPUT / "vocabulary-gpt2.gguf", byte_level_vocabulary("default"))
        write_vocabulary(OUTPUT / "vocabulary-llama.gguf", pieces)

        table = (ROOT / "include/tensorshard/checkpoint/gguf/splittings.hpp").read_text()
        splittings = {pre: ids_of(byte_level_vocabulary(pre)) for pre in re.findall(r'^ +\{"([^ "]+)', table, re.M)}
        splittings["glm4"] = splittings["llama-bpe"][1:]  # Only later versions of llama.cpp take its words whole.
        plain = pieces | dict(add_space_prefix=False, add_bos_token=False)
        phi3 = pieces | dict(name="Phi3", add_eos_token=True)
        sentencepieces = dict(usual=ids_of(pieces), plain=ids_of(plain), phi3=ids_of(phi3))

    record = dict(ids=IDS, text=TEXT, logits=logits, splittings=splittings, sentencepiece=sentencepieces)
    (OUTPUT / "expected.json").write_text(json.dumps(record, separators=(",", ":")).replace('],"', '],\n"') + "\n")


if __name__ == "__main__":
    main()
