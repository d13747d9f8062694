#!/usr/bin/env python3
"""Write the samples in tests/data/gguf: tiny models as llama.cpp's converter writes them, and three vocabularies.

Usage: make_gguf.py SOURCES PROGRAMS     (needs torch, transformers 5, tokenizers and sentencepiece)

SOURCES is a copy of llama.cpp, for its converter, and PROGRAMS has its llama-tokenize and llama-gguf-split. In
expected.json, the logits are transformers' for the model before it was converted, and the ids are llama-tokenize's.
"""

import argparse
import importlib
import io
import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import sentencepiece
import tokenizers
import torch
import transformers as hf
from gguf_samples import MODELS
from make_models import from_transformers, spread_of, weights
from model_samples import eager
from safetensors.torch import save_file

ROOT = Path(__file__).parent.parent.parent
OUTPUT = ROOT / "tests" / "data" / "gguf"
IDS = [3, 17, 8, 22, 5, 11, 4, 19, 7, 13, 21, 6]
TEXT = (
    " It's McCoy's 1234567 (or 89$) `ranks`, I'LL say:\r\n\n  x+=y/2;\t//naïve 分片かな 한글 क!Yes\n"
    "<think>a </s><s>b<|im_end|> <|user|>  c   \U0001f600 "
)
TEMPLATE = "{{ bos_token }}{% for m in messages %}<|user|>{{ m.content }}{{ eos_token }}{% endfor %}"
ADDED = {"<|im_end|>": 3, "<|user|>": 3, "<think>": 4, "<|endoftext|>": 3}  # With their token types.
# The converter does not understand these as transformers 5 saves their configs.
RESPELLED = ("granitemoehybrid", "nemotron_h")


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


def character_vocabulary():
    """Gemma 4's kind: merges of characters, and bytes for those that it lacks."""
    spelled = re.sub(r"<.*?>|[分\U0001f600\r\n]", "", TEXT).replace(" ", "▁")
    merges = list(dict.fromkeys(zip(spelled, spelled[1:], strict=False)))[::-1]
    plain, fallback = [*sorted(set(spelled)), "\n", *map("".join, merges)], [f"<0x{byte:02X}>" for byte in range(256)]
    return dict(
        tokenizer_model="gemma4",
        token_list=["<pad>", "<s>", "</s>", *fallback, *plain, *ADDED],
        token_types=[3, 3, 3, *[6] * len(fallback), *[1] * len(plain), *ADDED.values()],
        token_merges=[" ".join(merge) for merge in merges],
    )


def add_vocabulary(writer, vocabulary):
    for key, value in (vocabulary | dict(bos_token_id=1, eos_token_id=2, chat_template=TEMPLATE)).items():
        getattr(writer, f"add_{key}")(value)


def as_earlier_converter(inner):
    """It left latent attention's kv_b_proj and Qwen3-Next's in_proj_qkvz whole."""
    modify, describe, config = inner.modify_tensors, inner.set_gguf_parameters, inner.hparams

    def modify_tensors(tensor, name, layer):
        whole = "kv_b_proj" in name or "in_proj_qkvz" in name
        return [(inner.map_tensor_name(name), tensor)] if whole else modify(tensor, name, layer)

    def set_gguf_parameters():
        describe()
        keys = inner.gguf_writer.kv_data[0]
        if "kv_lora_rank" in config:
            for key in ("deepseek2.attention.key_length", "deepseek2.attention.value_length"):
                keys[key] = keys.pop(f"{key}_mla")
            inner.gguf_writer.add_head_count_kv(config["num_attention_heads"])

    inner.modify_tensors, inner.set_gguf_parameters = modify_tensors, set_gguf_parameters


def convert(name, config, vocabulary, scratch):
    """Returns the logits at the last of IDS."""
    gguf, converter = importlib.import_module("gguf"), importlib.import_module("conversion")
    quantised = name.endswith("q8_0")
    sample = eager(config | dict(vocab_size=len(vocabulary["token_list"])) if vocabulary else config)
    tensors = {}

    def make_tensor(key, shape):
        stacked = len(shape) == 3 and "conv" not in key
        spread = spread_of(sample, key, shape[1:] if stacked else shape)
        values = weights(0, key, spread, shape)
        if not quantised or len(shape) == 1:
            return values
        # With 127 steps of a power of two in each weight, the converter rounds nothing, however it groups them.
        return torch.where(values < 0, -127.0, 127.0) * 2.0 ** round(math.log2(spread / 220))

    def make_tensors(stored):
        tensors.update({key: make_tensor(key, tensor.shape) for key, tensor in stored.items()})
        return tensors

    original = from_transformers(sample, make_tensors).eval()
    folder = scratch / name
    original.save_pretrained(folder)
    if "num_nextn_predict_layers" in config:
        further = {f"model.layers.{config['num_hidden_layers']}.eh_proj.weight": torch.ones(2, 2)}
        save_file(tensors | further, folder / "model.safetensors")
    if original.config.model_type == "qwen3_vl_moe":  # As published, and not as transformers saves them.
        turned = {key: tensor.mT.contiguous() for key, tensor in original.state_dict().items() if ".experts." in key}
        save_file(tensors | turned, folder / "model.safetensors")
    if vocabulary:
        (folder / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20, "top_p": 0.9}')
    (folder / "tokenizer.json").write_text(json.dumps(dict(model=dict(vocab=[0] * 23), added_tokens=[])))
    kind = converter.get_model_class(type(original).__name__)
    kind.no_mtp = "num_nextn_predict_layers" not in config
    if not name.endswith("joined"):  # Only later versions join DeltaNet's projections.
        kind._SHARED_INPUT_MERGES = ()
    file_type = gguf.LlamaFileType.MOSTLY_Q8_0 if quantised else gguf.LlamaFileType.MOSTLY_BF16
    options = dict(fuse_qkv=True, fuse_gate_up_exps=True) if name.endswith("fused") else {}
    if original.config.model_type in RESPELLED:
        options["hparams"] = sample.config | dict(architectures=[type(original).__name__])
    outer = kind(folder, file_type, OUTPUT / f"{name}.gguf", eager=True, model_name="tiny", **options)
    inner = getattr(outer, "impl", outer)
    inner.set_vocab = lambda: add_vocabulary(inner.gguf_writer, vocabulary) if vocabulary else None
    if name.endswith("older"):
        as_earlier_converter(inner)
    outer.write()
    return [float(f"{logit:.7g}") for logit in original(torch.tensor([IDS]), use_cache=False).logits[0, -1]]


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
        write_vocabulary(OUTPUT / "vocabulary-gemma4.gguf", character_vocabulary())
        characters = ids_of(character_vocabulary())

        table = (ROOT / "include/tensorshard/checkpoint/gguf/splittings.hpp").read_text()
        splittings = {pre: ids_of(byte_level_vocabulary(pre)) for pre in re.findall(r'^ +\{"([^ "]+)', table, re.M)}
        splittings["glm4"] = splittings["llama-bpe"][1:]  # Only later versions of llama.cpp take its words whole.
        # tiktoken takes a word that is a token whole, which llama.cpp leaves to the merges.
        twelve, three, whole = map(byte_level_vocabulary("")["token_list"].index, ("12", "3", "123"))
        at = splittings["kimi-k2"].index(twelve)
        assert splittings["kimi-k2"][at + 1] == three
        splittings["kimi-k2"][at : at + 2] = [whole]
        plain = pieces | dict(add_space_prefix=False, add_bos_token=False)
        phi3 = pieces | dict(name="Phi3", add_eos_token=True)
        sentencepieces = dict(usual=ids_of(pieces), plain=ids_of(plain), phi3=ids_of(phi3))

    record = dict(ids=IDS, text=TEXT, logits=logits, splittings=splittings, sentencepiece=sentencepieces)
    record |= dict(characters=characters)
    (OUTPUT / "expected.json").write_text(json.dumps(record, separators=(",", ":")).replace('],"', '],\n"') + "\n")


if __name__ == "__main__":
    main()
