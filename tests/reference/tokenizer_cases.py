"""Small tokenizers, laid out as each family publishes its own.

A case lists the files of a model folder. A file is a JSON object, or the name of a shared file, or a pair of such a
name and a JSON merge patch.
"""

import json
from functools import partial

from tokenizer_vocabularies import DATA, END, step

LEAD, ENDING, SPACES = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"\s*[\r\n]+|\s+(?!\S)|\s+"


def cased_words(exclusion=""):
    capitals = rf"[\p{{Lu}}\p{{Lt}}\p{{Lm}}\p{{Lo}}\p{{M}}{exclusion}]"
    small = rf"[\p{{Ll}}\p{{Lm}}\p{{Lo}}\p{{M}}{exclusion}]"
    return f"{LEAD}{capitals}*{small}+{ENDING}?|{LEAD}{capitals}+{small}*{ENDING}?"


KIMI_PATTERN = r"[\p{Han}]+|" + cased_words(r"&&[^\p{Han}]") + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES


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
    capitals, small = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    tekken = rf"[^\r\n\p{{L}}\p{{N}}]?{capitals}*{small}+|[^\r\n\p{{L}}\p{{N}}]?{capitals}+{small}*|"
    tekken += r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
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
    olmo = byte_json(split(llama3, "Removed", True), byte_step(False), added_tokens=chat)
    whole_words = partial(byte_json, model={"ignore_merges": True})
    glm_tokens = added("byte_level.json", token("[gMASK]", True), token("<sop>", True), token("<|user|>", True))
    glm_start = [template(before=(entry["content"], entry["id"])) for entry in glm_tokens[1:3]]
    glm_template = glm_start[0] | {
        "single": glm_start[0]["single"][:1] + glm_start[1]["single"],
        "special_tokens": glm_start[0]["special_tokens"] | glm_start[1]["special_tokens"],
    }
    controls = added("byte_level.json", *[token(name, True) for name in ("<unk>", "<s>", "</s>", "<pad>")])
    mistral = whole_words(
        split(tekken), byte_step(False), added_tokens=controls, post_processor=template(("<s>", controls[2]["id"]))
    )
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
        "gpt_neo": folder("gpt_neo", None, pair_files, bos_token=token(END) | {"__type": "AddedToken"}),
        "olmo2": folder("olmo2", "GPT2Tokenizer", olmo, added_tokens_decoder=by_id(chat), pad_token="<pad>"),
        "olmo3": folder("olmo3", "GPT2Tokenizer", olmo, add_prefix_space=True),
        "granite": folder(
            "granite",
            "GPT2Tokenizer",
            byte_json(digits, byte_step(), added_tokens=chat),
            added_tokens_decoder=by_id(chat),
            additional_special_tokens=["<|user|>"],
        ),
        "smollm3": folder(
            "smollm3",
            plain,
            whole_words(split(llama3), byte_step(False), added_tokens=chat, post_processor=byte_step()),
            bos_token=None,
            eos_token="<|end|>",
            clean_up_tokenization_spaces=True,
        ),
        "glm": folder(
            "glm",
            "PreTrainedTokenizer",
            whole_words(
                split(llama3),
                byte_step(False),
                added_tokens=glm_tokens,
                post_processor=step("Sequence", processors=[byte_step(), glm_template]),
            ),
            added_tokens_decoder=by_id(glm_tokens),
        ),
        "ministral": folder("ministral", "GPT2Tokenizer", mistral),
        "ministral3": folder("ministral3", "TokenizersBackend", mistral, extra_special_tokens=["<s>", "<pad>"]),
        "mistral3": folder("mistral3", "LlamaTokenizerFast", mistral, add_bos_token=True, legacy=True),
    }


def current_cases():
    """Where a family's class brings its own steps, the file has others, so that the choice of class shows."""
    plain = "PreTrainedTokenizerFast"
    chat = added("byte_level.json", token("<|user|>", True), token("<|end|>", normalized=False))
    listed = {"added_tokens_decoder": by_id(chat), "additional_special_tokens": ["<|user|>", "<|end|>"]}
    o200k = cased_words() + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
    cl100k = rf"{ENDING}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
    deepseek = r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES

    def splitting(*patterns, **patch):
        return byte_json(*map(split, patterns), byte_step(False), added_tokens=chat, **patch)

    first = len((DATA / "tiktoken.model").read_text().splitlines())
    named = [token(END, True) | {"id": first}, token("<|user|>", True) | {"id": first + 2}]
    named.append(token("<|end|>", normalized=False) | {"id": first + 257})
    return {
        "deepseek_v3": folder(
            "deepseek_v3",
            "LlamaTokenizerFast",
            splitting(
                r"\p{N}{1,3}",
                "[\u4e00-\u9fa5\u3040-\u30ff]+",
                deepseek,
                normalizer=step("Sequence", normalizers=[]),
                post_processor=byte_step(),
            ),
            add_bos_token=True,
            bos_token=END,
        ),
        "gpt_oss": folder("gpt_oss", plain, splitting(o200k, model={"ignore_merges": True})),
        "glm4_moe": folder("glm4_moe", "GPT2Tokenizer", splitting(cl100k, model={"ignore_merges": True}), **listed),
        "granite_hybrid": folder("granitemoehybrid", "GPT2Tokenizer", splitting(cl100k), **listed),
        "qwen3_next": folder("qwen3_next", None, splitting(o200k), **listed),
        "qwen3_5": folder("qwen3_5", "Qwen2Tokenizer", splitting(o200k), **listed),
        "kimi": folder(
            "kimi_k2", "TikTokenTokenizer", {"tiktoken.model": "tiktoken.model"}, added_tokens_decoder=by_id(named)
        ),
        "kimi_converted": folder("deepseek_v3", plain, splitting(KIMI_PATTERN, model={"ignore_merges": True})),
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


def gemma_cases():
    names = ["<pad>", "<eos>", "<bos>", "<mask>"]
    tokens = added(
        "metaspace.json",
        *[token(name, name != "<mask>", normalized=False) for name in names],
        *[token(name, normalized=False) for name in ("\n\n", "▁the▁", "<L>")],
        token("<|user|>", True),
    )
    ids = {entry["content"]: entry["id"] for entry in tokens}
    files = metaspace_json(
        model={"vocab": {name: ids[name] for name in names}},
        added_tokens=tokens,
        normalizer=replace(" ", "▁"),
        pre_tokenizer=step("Split", pattern={"String": " "}, behavior="MergedWithPrevious", invert=False),
        decoder=step("Sequence", decoders=[replace("▁", " "), step("ByteFallback"), step("Fuse")]),
        post_processor=template(before=("<bos>", ids["<bos>"])),
    )
    listed = {"added_tokens_decoder": by_id(tokens), "add_bos_token": True}
    return {
        "gemma2": folder("gemma2", "GemmaTokenizer", files, **listed),
        "gemma3": folder(
            "gemma3", "GemmaTokenizer", files, **listed, boi_token="<L>", extra_special_tokens={"boi_token": "<L>"}
        ),
        "gemma_class_on_llama": folder("gemma3_text", None, metaspace_json()),
    }


def word_end_cases():
    def bert(**flags):
        normalizer = step("BertNormalizer", clean_text=True, handle_chinese_chars=True, lowercase=True) | flags
        return {"tokenizer.json": ["word_ends.json", {"normalizer": normalizer}]}

    plain = "PreTrainedTokenizerFast"
    tidy = ["clean_up_tokenization_spaces", "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"]
    return {
        "openai_gpt": folder("openai-gpt", None, {"tokenizer.json": "word_ends.json"}),
        "openai_gpt_tidy": folder(
            "openai-gpt", "OpenAIGPTTokenizer", bert(lowercase=False), **dict.fromkeys(tidy, True)
        ),
        "bert_cased": folder("falcon", plain, bert(lowercase=False, handle_chinese_chars=False)),
        "bert_accents": folder("falcon", plain, bert(strip_accents=False, clean_text=False)),
    }
