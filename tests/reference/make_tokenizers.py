"""Writes tests/data/text: small tokenizers laid out as each family publishes its own, and their ids.

A case lists the files of a model folder. A file is a JSON object, or the name of a shared file, or a pair of such a
name and a JSON merge patch. Needs transformers 5, tokenizers, sentencepiece, protobuf, and the hub for three models.
"""

import base64
import io
import json
import random
import tempfile
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer
from transformers.tokenization_utils_base import generate_merges

DATA = Path(__file__).resolve().parent.parent / "data" / "text"
HUB_MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"]
END = "<|endoftext|>"

PROSE = [
    "Each rank reads only its own shard, and the ranks agree on every token.",
    "It's done; we've checked, they'll see, I'M SURE you don't . Is n't it ' odd ' , then ?",
    "Café déjà vu, naïve Straße, İstanbul; cafe\u0301 a\u0323\u0307 a\u0307\u0323 \u1100\u1161\u11a8",
    "分片是模型的一部分。日本語、한국어 (мир) مرحبا، दुनिया।",
    "😀 👩\u200d👩\u200d👧 🇩🇪 ❤\ufe0f",
    "def f(x):\n\tif x >= 1234567:\r\n        return [x|2, $3.14]  # ok…\n\n\n",
    "In 2024  12 345 ½ ² Ⅷ ٣ ﬁne ＡＢ ™ ①",
]
TEXTS = [
    *PROSE,
    *[
        "",
        " ",
        "   ",
        "\n",
        "a",
        " a",
        "  the  ranks   ",
        "\u2581the\u2581",
        "a\u00a0b\u2003c\u180ed\u0085e\u200bf\x00g\x1ch",
    ],
    *[f"{END}the {END} shard{END}", "<s>the </s> shard<unk> <s>", " <|user|>\n the<|end|>  \n<|assistant|>"],
    *[
        "<extra_id_0> the<extra_id_1>. <pad>",
        "the <mask> <L> a <R> b <L><R> rank",
        "word words a_word (word) WORD <sep>x<eod>",
    ],
]
FRAGMENTS = [
    *" " * 8,
    *"\n\t\r.,!?'()|_-09aeést\u0301\u3000分😀\u2581",
    "  ",
    "the",
    "rank",
    "'s",
    "123",
    "word",
    END,
    "<s>",
    "</s>",
]


def fuzzed(count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(FRAGMENTS, k=rng.randint(1, 14))) for _ in range(count)]


def dump(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n"


# ---- Shared vocabularies


def train_sentencepiece(corpus, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus),
        model_writer=model,
        num_threads=1,
        minloglevel=2,
        hard_vocab_limit=False,
        **options,
    )
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
    proto.normalizer_spec.ClearField("normalization_rule_tsv")  # A temporary path.
    return proto


def write_shared_files():
    corpus = [*PROSE * 2, *fuzzed(150, seed=1)]
    corpus = [line.replace(END, "").replace("</s>", "").replace("<s>", "") for line in corpus]
    plain = [line.replace("😀", "").replace("한", "") for line in corpus]  # Left to byte fallback and <unk>.

    # Trained without splitting, so that merges cross word borders and a wrong split shows in the ids.
    byte_level = Tokenizer(models.BPE())
    byte_level.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=[END], initial_alphabet=alphabet, max_token_length=6, show_progress=False
    )
    byte_level.train_from_iterator(corpus, trainer)
    document = json.loads(byte_level.to_str())
    document["model"]["vocab"]["Ġwords"] = len(document["model"]["vocab"])  # No merge leads to it.
    (DATA / "byte_level.json").write_text(dump(document))
    (DATA / "vocab.json").write_text(dump(document["model"]["vocab"]))
    (DATA / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in document["model"]["merges"]))

    bpe = train_sentencepiece(
        plain, model_type="bpe", vocab_size=600, byte_fallback=True, normalization_rule_name="identity",
        remove_extra_whitespaces=False, allow_whitespace_only_pieces=True, user_defined_symbols=["<sep>"],
    )  # fmt: skip
    (DATA / "bpe.model").write_bytes(bpe.SerializeToString())
    vocab = {piece.piece: index for index, piece in enumerate(bpe.pieces)}
    metaspace = Tokenizer(
        models.BPE(vocab, generate_merges(vocab), unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    metaspace.add_special_tokens(["<unk>", "<s>", "</s>"])
    (DATA / "metaspace.json").write_text(dump(json.loads(metaspace.to_str())))
    bpe.normalizer_spec.add_dummy_prefix = False
    (DATA / "bpe_unprefixed.model").write_bytes(bpe.SerializeToString())

    rules = {
        "\n": " ",
        "\t": " ",
        "\u00a0": " ",
        "\u200b": "",
        "ﬁ": "fi",
        "Ａ": "A",
        "e\u0301": "é",
        "™": "TM",
        "…": "...",
    }
    with tempfile.NamedTemporaryFile("w") as table:
        for pair in rules.items():
            print("\t".join(" ".join(f"{ord(c):X}" for c in side) for side in pair), file=table, flush=True)
        unigram = train_sentencepiece(
            plain, vocab_size=260, normalization_rule_tsv=table.name, pad_id=0, eos_id=1, unk_id=2, bos_id=-1
        )
    (DATA / "unigram.model").write_bytes(unigram.SerializeToString())
    pieces = [(piece.piece, piece.score) for piece in unigram.pieces] + [(f"<extra_id_{i}>", 0.0) for i in (1, 0)]
    t5 = Tokenizer(models.Unigram(pieces, unk_id=2))
    t5.add_special_tokens(["<pad>", "</s>", "<unk>", "<extra_id_1>", "<extra_id_0>"])
    charsmap = base64.b64encode(unigram.normalizer_spec.precompiled_charsmap).decode()
    (DATA / "unigram.json").write_text(
        dump(json.loads(t5.to_str()) | {"normalizer": step("Precompiled", precompiled_charsmap=charsmap)})
    )


# ---- Cases


def step(kind, **fields):
    return {"type": kind, **fields}


def byte_step(use_regex=True, add_prefix_space=False):
    return step("ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=False, use_regex=use_regex)


def split(regex, behavior="Isolated", invert=False):
    return step("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def replace(old, new):
    return step("Replace", pattern={"String": old}, content=new)


def template(before=None, after=None):
    """`before` and `after` are each a token and its id."""
    wrap = [[{"SpecialToken": {"id": side[0], "type_id": 0}}] if side else [] for side in (before, after)]
    single = [*wrap[0], {"Sequence": {"id": "A", "type_id": 0}}, *wrap[1]]
    specials = {side[0]: {"id": side[0], "ids": [side[1]], "tokens": [side[0]]} for side in (before, after) if side}
    return step("TemplateProcessing", single=single, pair=single, special_tokens=specials)


def token(content, special=False, **flags):
    return {
        "content": content,
        "single_word": False,
        "lstrip": False,
        "rstrip": False,
        "normalized": not special,
        "special": special,
    } | flags


def added(base, *tokens):
    """The added tokens of a shared tokenizer.json, and more after its vocabulary."""
    document = json.loads((DATA / base).read_text())
    size = len(document["model"]["vocab"])
    return document["added_tokens"] + [entry | {"id": size + i} for i, entry in enumerate(tokens)]


def by_id(tokens):
    return {str(entry["id"]): {key: value for key, value in entry.items() if key != "id"} for entry in tokens}


def folder(model_type, tokenizer_class, files, **settings):
    declared = {"tokenizer_class": tokenizer_class} if tokenizer_class else {}
    return {"config.json": {"model_type": model_type}, "tokenizer_config.json": declared | settings, **files}


def byte_json(*splits, **patch):
    pre_tokenizer = step("Sequence", pretokenizers=list(splits or [byte_step()]))
    return {"tokenizer.json": ["byte_level.json", {"pre_tokenizer": pre_tokenizer, "decoder": byte_step(), **patch}]}


def metaspace_json(**patch):
    decoders = [replace("▁", " "), step("ByteFallback"), step("Fuse"), step("Strip", content=" ", start=1, stop=0)]
    llama2 = {
        "normalizer": step("Sequence", normalizers=[step("Prepend", prepend="▁"), replace(" ", "▁")]),
        "decoder": step("Sequence", decoders=decoders),
        "post_processor": template(before=("<s>", 1)),
    }
    return {"tokenizer.json": ["metaspace.json", llama2 | patch]}


def byte_level_cases():
    plain = "PreTrainedTokenizerFast"
    digits = step("Digits", individual_digits=True)
    llama3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    llama3 += r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    spaces = added("byte_level.json", token(" " * 7), token(" " * 3), token("\t\t"))
    chat = added("byte_level.json", token("<|user|>", True), token("<|end|>", normalized=False))
    flagged = added(
        "byte_level.json",
        token("<L>", lstrip=True),
        token("<R>", True, rstrip=True),
        token("WORD", single_word=True),
        token("<mask>", True, lstrip=True, rstrip=True),
    )
    pair_files = {"vocab.json": "vocab.json", "merges.txt": "merges.txt"}
    return {
        "gpt2": folder("gpt2", None, byte_json()),
        "gpt2_prefix_space": folder("gpt2", "GPT2Tokenizer", byte_json(), add_prefix_space=True, add_bos_token=True),
        "smollm2": folder(
            "llama",
            "GPT2Tokenizer",
            byte_json(digits, byte_step(), added_tokens=chat),
            added_tokens_decoder=by_id(chat),
        ),
        "llama3": folder(
            "llama",
            plain,
            byte_json(
                split(llama3),
                byte_step(False),
                model={"ignore_merges": True},
                post_processor=step("Sequence", processors=[byte_step(), template(before=(END, 0))]),
            ),
        ),
        "llama_class_on_bytes": folder(
            "llama", "LlamaTokenizerFast", byte_json(split(llama3), byte_step(False)), add_bos_token=True
        ),
        "bloom": folder(
            "bloom",
            "BloomTokenizerFast",
            byte_json(split(" ?[^(\\s|[.,!?…。，、।۔،])]+"), byte_step(False)),
            pad_token="<pad>",
        ),
        "falcon": folder(
            "falcon",
            plain,
            byte_json(
                step("Punctuation", behavior="Contiguous"),
                byte_step(),
                step("Digits", individual_digits=False),
                split("[0-9][0-9][0-9]"),
            ),
        ),
        "starcoder": folder("gpt_bigcode", "GPT2Tokenizer", byte_json(digits, byte_step())),
        "starcoder2": folder(
            "starcoder2", "GPT2Tokenizer", byte_json(digits, byte_step()), additional_special_tokens=["<sep>"]
        ),
        "qwen2": folder(
            "qwen2", "Qwen2Tokenizer", byte_json(added_tokens=chat), added_tokens_decoder=by_id(chat), bos_token=None
        ),
        "gpt_neox": folder(
            "gpt_neox", "GPTNeoXTokenizer", byte_json(added_tokens=spaces, post_processor=template(after=(END, 0)))
        ),
        "codegen": folder(
            "codegen",
            "CodeGenTokenizer",
            pair_files | {"added_tokens.json": {"   ": 901, "\t\t": 902, "<sep>": 903}},
            sep_token="<sep>",
        ),
        "opt": folder(
            "opt",
            None,
            pair_files | {"special_tokens_map.json": {"bos_token": token("</s>"), "pad_token": "<pad>"}},
            add_bos_token=True,
        ),
        "token_flags": folder(
            "falcon",
            plain,
            byte_json(added_tokens=flagged, normalizer=step("Sequence", normalizers=[step("NFKC"), step("Lowercase")])),
        ),
        "split_special": folder(
            "falcon", plain, byte_json(added_tokens=chat, normalizer=step("NFKD")), split_special_tokens=True
        ),
        "split_behaviors": folder(
            "falcon",
            plain,
            byte_json(
                split("[.,]", "MergedWithPrevious"),
                split(r"\s", "MergedWithNext"),
                split(r"[^\d]+", "Removed", True),
                split(r"\w", "Contiguous"),
                byte_step(False),
                normalizer=step(
                    "Sequence", normalizers=[step("NFD"), step("Strip", strip_left=True, strip_right=True)]
                ),
            ),
        ),
    }


def sentencepiece_cases():
    plain = "PreTrainedTokenizerFast"
    phi3 = added(
        "metaspace.json", *[token(name, True, rstrip=True) for name in ("<|user|>", "<|end|>", "<|assistant|>")]
    )
    first = step("Metaspace", replacement="▁", prepend_scheme="first", split=False)
    old_metaspace = step("Metaspace", replacement="▁", add_prefix_space=True)
    bpe = {"tokenizer.model": "bpe.model"}
    sentinels = ["<extra_id_0>", "<extra_id_1>"]
    return {
        "llama2": folder("llama", "LlamaTokenizer", metaspace_json(), add_bos_token=True, legacy=False),
        "llama2_legacy": folder("llama", "LlamaTokenizer", metaspace_json(), legacy=True),
        "llama2_no_prefix": folder("llama", "LlamaTokenizer", metaspace_json(), add_prefix_space=False),
        "llama2_model": folder("llama", "LlamaTokenizer", bpe, add_bos_token=True, add_eos_token=True),
        "code_llama": folder(
            "llama",
            "CodeLlamaTokenizer",
            metaspace_json(),
            legacy=None,
            additional_special_tokens=["▁<PRE>", "▁<MID>", "▁<SUF>", "▁<EOT>", "<FILL_ME>"],
        ),
        "mistral": folder("mistral", "LlamaTokenizer", metaspace_json(normalizer=None, pre_tokenizer=first)),
        "mistral_model": folder("mistral", "LlamaTokenizer", bpe, add_bos_token=True),
        "mistral_model_not_legacy": folder("mistral", "LlamaTokenizer", bpe, legacy=False),
        "phi3": folder("phi3", "LlamaTokenizer", metaspace_json(added_tokens=phi3), added_tokens_decoder=by_id(phi3)),
        "bpe_unknown": folder(
            "falcon",
            plain,
            metaspace_json(
                model={"byte_fallback": False}, normalizer=None, pre_tokenizer=step("Whitespace"), decoder=None
            ),
        ),
        "t5": folder("t5", None, {"tokenizer.json": "unigram.json"}, extra_ids=2, additional_special_tokens=sentinels),
        "t5_model": folder(
            "t5",
            "T5Tokenizer",
            {"spiece.model": "unigram.model"},
            extra_ids=2,
            additional_special_tokens=sentinels,
            clean_up_tokenization_spaces=True,
        ),
        "unigram": folder(
            "falcon",
            plain,
            {"tokenizer.json": ["unigram.json", {"pre_tokenizer": old_metaspace, "decoder": old_metaspace}]},
        ),
        "yuan": folder("yuan", "LlamaTokenizer", bpe, add_bos_token=True),
        "baichuan": folder(
            "baichuan", "BaichuanTokenizer", {"tokenizer.model": "bpe_unprefixed.model"}, add_bos_token=False
        ),
        "chatglm": folder("chatglm", "ChatGLMTokenizer", bpe),
    }


# ---- Expected results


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


def main():
    DATA.mkdir(parents=True, exist_ok=True)
    write_shared_files()
    texts = TEXTS + fuzzed(16)
    cases = {}
    for name, files in (byte_level_cases() | sentencepiece_cases()).items():
        with tempfile.TemporaryDirectory() as scratch:
            assemble(files, path := Path(scratch))
            remote = name in ("baichuan", "chatglm")
            rows = remote_code_results(name, path, texts) if remote else results(auto_tokenizer(name, path), texts)
        cases[name] = {"files": files, "results": rows}
    hub = {name: results(AutoTokenizer.from_pretrained(name), texts) for name in HUB_MODELS}
    (DATA / "texts.json").write_text(dump(texts))
    for file, entries in (("cases.json", cases), ("hub.json", hub)):
        (DATA / file).write_text("{\n" + ",\n".join(dump({k: v})[1:-2] for k, v in entries.items()) + "\n}\n")


if __name__ == "__main__":
    main()
