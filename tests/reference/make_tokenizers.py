"""Writes tests/data/text: the tokenizers of tokenizer_cases.py, and the ids and texts that their references give.

Needs transformers 5, tokenizers, sentencepiece, protobuf, tiktoken, and the hub for three models, whose file is
written last.
"""

import json
import tempfile
from pathlib import Path

import sentencepiece
import tiktoken
from tiktoken.load import load_tiktoken_bpe
from tokenizer_cases import (
    KIMI_PATTERN,
    byte_level_cases,
    current_cases,
    gemma_cases,
    sentencepiece_cases,
    word_end_cases,
)
from tokenizer_vocabularies import DATA, TEXTS, dump, fuzzed, write_shared_files
from transformers import AutoTokenizer

HUB_MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"]


def merge_patch(target, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        result[key] = merge_patch(result.get(key), value)
        if value is None:
            del result[key]
    return result


def assemble(files, path):
    for name, content in files.items():
        if isinstance(content, str):
            (path / name).write_bytes((DATA / content).read_bytes())
        elif isinstance(content, list):
            (path / name).write_text(dump(merge_patch(json.loads((DATA / content[0]).read_text()), content[1])))
        else:
            (path / name).write_text(dump(content))


def auto_tokenizer(name, path):
    if name != "yuan":
        return AutoTokenizer.from_pretrained(path)
    tokenizer = AutoTokenizer.from_pretrained(path, add_eos_token=False, add_bos_token=False, eos_token="<eod>")
    more = ["<sep>", "<pad>", "<mask>", "<predict>", "<FIM_SUFFIX>", "<FIM_PREFIX>", "<FIM_MIDDLE>", "<commit_before>"]
    more += [
        "<commit_msg>",
        "<commit_after>",
        "<jupyter_start>",
        "<jupyter_text>",
        "<jupyter_code>",
        "<jupyter_output>",
    ]
    tokenizer.add_tokens([*more, "<empty_output>"], special_tokens=True)  # As its model card says.
    return tokenizer


def results(tokenizer, texts):
    """For each text: its ids, and those decoded without and with special tokens. 0 means the same as before."""
    rows = []
    for text in texts:
        ids = tokenizer.encode(text)
        skipped, whole = (tokenizer.decode(ids, skip_special_tokens=skip) for skip in (True, False))
        rows.append([ids, 0 if skipped == text else skipped, 0 if whole == skipped else whole])
    return rows


def remote_code_results(name, path, texts):
    """Baichuan's and ChatGLM's own classes call SentencePiece. ChatGLM puts [gMASK] and sop first."""
    processor = sentencepiece.SentencePieceProcessor(model_file=str(path / "tokenizer.model"))
    prefix = [len(processor) + 1, len(processor) + 3] if name == "chatglm" else []
    specials = ("<s>", "</s>", "<unk>") if name == "baichuan" else ("</s>", "<unk>")
    return [None if any(s in text for s in specials) else [prefix + processor.encode(text)] for text in texts]


def tiktoken_results(path, texts):
    """Kimi's own class calls tiktoken, and adds no token around a text."""
    listed = json.loads((path / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    encoding = tiktoken.Encoding(
        "kimi",
        pat_str=KIMI_PATTERN,
        mergeable_ranks=load_tiktoken_bpe(str(path / "tiktoken.model")),
        special_tokens={token["content"]: int(index) for index, token in listed.items()},
    )
    rows = []
    for text in texts:
        ids = encoding.encode(text, allowed_special="all")
        skipped = encoding.decode([index for index in ids if not listed.get(str(index), {}).get("special")])
        rows.append([ids, 0 if skipped == text else skipped, 0 if skipped == text else text])
    return rows


def reference_results(name, path, texts):
    if name in ("baichuan", "chatglm"):
        return remote_code_results(name, path, texts)
    return tiktoken_results(path, texts) if name == "kimi" else results(auto_tokenizer(name, path), texts)


def write_entries(file, entries):
    (DATA / file).write_text("{\n" + ",\n".join(dump({k: v})[1:-2] for k, v in entries.items()) + "\n}\n")


def main():
    DATA.mkdir(parents=True, exist_ok=True)
    write_shared_files()
    texts = TEXTS + fuzzed(16)
    cases = {}
    folders = byte_level_cases() | sentencepiece_cases() | gemma_cases() | word_end_cases() | current_cases()
    for name, files in folders.items():
        with tempfile.TemporaryDirectory() as scratch:
            assemble(files, path := Path(scratch))
            rows = reference_results(name, path, texts)
        cases[name] = {"files": files, "results": rows}
    (DATA / "texts.json").write_text(dump(texts))
    write_entries("cases.json", cases)
    write_entries("hub.json", {name: results(AutoTokenizer.from_pretrained(name), texts) for name in HUB_MODELS})


if __name__ == "__main__":
    main()
