#!/usr/bin/env python3
"""Write tests/data/translation: small tokenizers in the forms of the translation models, and transformers' ids.

Usage: make_translation.py     (needs transformers, sentencepiece and protobuf)

A case's `files` are JSON objects, or the names of files beside cases.json. A text's `decoded` skips special tokens.
"""

import io
import json
import shutil
import tempfile
from pathlib import Path

import sentencepiece
import transformers as hf
from sentencepiece import sentencepiece_model_pb2

ROOT = Path(__file__).parents[2]
OUTPUT = ROOT / "tests" / "data" / "translation"
TEXTS = [
    "Each rank reads only its own shard, and the ranks agree .",
    "  the  ranks \n agree   ",
    "Café ﬁne 分片 ☃☃ <b>",
    "",
]
NLLB = ["ace_Arab", "deu_Latn", "eng_Latn", "zul_Latn"]


def train(kind, size, **options):
    """Returns the pieces. Its rules are few, because those of NFKC take 230 kB."""
    lines = " ".join(json.loads((ROOT / "bench" / "summaries.json").read_text())).split(". ") + TEXTS[:1] * 4
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.write("FB01\t66 69\nA\t20\n")
        rules.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type=kind.removeprefix("pegasus_"),
            vocab_size=size,
            normalization_rule_tsv=rules.name,
            minloglevel=2,
            **options,
        )
    (OUTPUT / f"{kind}.model").write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.id_to_piece(index) for index in range(size)]


def numbered(pieces):
    return {piece: index for index, piece in enumerate(pieces)}


def published_forms():
    """Each has its model type, its settings, its other files, and a source and a target language."""
    unigram, bpe = train("unigram", 120), train("bpe", 120)
    train("pegasus_unigram", 120, pad_id=0, eos_id=1, bos_id=-1, unk_id=2)
    # Both vocabularies lack a piece, and Marian's has one that its source model lacks.
    joint = numbered(["</s>", "<unk>", ">>deu<<", ">>fra<<", "é", *sorted(set(unigram[4:] + bpe[3:])), "<pad>"])
    ids = numbered(["<s>", "<pad>", "</s>", "<unk>", *sorted(bpe[4:])])
    marian = {"source.spm": "unigram.model", "target.spm": "bpe.model", "vocab.json": joint}
    fairseq, merging = {"sentencepiece.bpe.model": "unigram.model"}, {"sentencepiece.bpe.model": "bpe.model"}
    nllb = {"tokenizer_class": "NllbTokenizer", "additional_special_tokens": NLLB}
    nllb["added_tokens_decoder"] = {
        str(len(bpe) + 1 + index): {"content": token, "special": True} for index, token in enumerate([*NLLB, "<mask>"])
    }
    return {
        "marian": ("marian", {}, marian, None, "fra"),
        "m2m100": ("m2m_100", {}, merging | {"vocab.json": ids}, "zu", "de"),
        "wmt21": ("m2m_100", {"language_codes": "wmt21"}, merging | {"vocab.json": ids}, "is", "de"),
        "mbart": ("mbart", {}, fairseq, "zh_CN", "ro_RO"),
        "mbart50": ("mbart", {"tokenizer_class": "MBart50Tokenizer", "src_lang": "fi_FI"}, fairseq, "sl_SI", "de_DE"),
        "nllb": ("m2m_100", nllb, merging, "zul_Latn", "deu_Latn"),
        "nllb_legacy": ("m2m_100", nllb | {"legacy_behaviour": True}, merging, "zul_Latn", "deu_Latn"),
        "plbart": ("plbart", {}, merging, "java", "en_XX"),
        "plbart_multi": ("plbart", {"language_codes": "multi"}, merging, "go", "python"),
        "xglm": ("xglm", {}, fairseq, None, None),
        "pegasus": ("pegasus", {}, {"spiece.model": "pegasus_unigram.model"}, None, None),
    }


def write_folder(folder, files):
    folder.mkdir()
    for name, content in files.items():
        if isinstance(content, str):
            shutil.copy(OUTPUT / content, folder / name)
        else:
            (folder / name).write_text(json.dumps(content))
    return folder


def load(folder):
    if folder.name != "xglm":
        return hf.AutoTokenizer.from_pretrained(folder)
    # Its class reads no SentencePiece model, so it gets the pieces in the order of XGLMConverter.
    model = sentencepiece_model_pb2.ModelProto.FromString((folder / "sentencepiece.bpe.model").read_bytes())
    pieces = [(piece, 0.0) for piece in ("<s>", "<pad>", "</s>", "<unk>")]
    pieces += [(piece.piece, piece.score) for piece in model.pieces[3:]]
    return hf.XGLMTokenizer(vocab=pieces, _spm_precompiled_charsmap=model.normalizer_spec.precompiled_charsmap)


def record(folder, files, source, target):
    tokenizer = load(folder)
    ids = [tokenizer.encode(text) for text in TEXTS]
    kind = type(tokenizer).__name__
    first = 1 if kind == "M2M100Tokenizer" else 0  # It would print its language's token.
    decoded = [tokenizer.decode(each[first:], skip_special_tokens=True) for each in ids]
    case = {"files": files, "ids": ids, "decoded": decoded}
    if kind == "MarianTokenizer":
        case |= {"target": target, "marked": tokenizer.encode(f">>{target}<< {TEXTS[0]}")}
    elif source:
        inputs = tokenizer._build_translation_inputs(TEXTS[0], return_tensors=None, src_lang=source, tgt_lang=target)
        # These two were trained with the language in place of the start token, as their documentation shows.
        role = "decoder_start" if kind in ("MBartTokenizer", "PLBartTokenizer") else "first_token"
        case |= {"source": source, "target": target, "marked": inputs["input_ids"], role: inputs["forced_bos_token_id"]}
    return case


def main():
    OUTPUT.mkdir(exist_ok=True)
    cases = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, (model_type, settings, files, *languages) in published_forms().items():
            files = files | {"config.json": {"model_type": model_type}, "tokenizer_config.json": settings}
            folder = write_folder(Path(scratch) / name, files)
            cases[name] = record(folder, files, *languages)
            if name in ("mbart", "mbart50", "nllb", "xglm", "pegasus"):  # Most of these come converted.
                converted = write_folder(Path(scratch) / f"{name}_json", {"config.json": files["config.json"]})
                load(folder).save_pretrained(converted)
                files = {path.name: json.loads(path.read_text()) for path in sorted(converted.glob("*.json"))}
                cases[converted.name] = record(converted, files, *languages)
    lines = (json.dumps(case | {"name": name}, separators=(",", ":")) for name, case in cases.items())
    (OUTPUT / "cases.json").write_text(f'{{"texts":{json.dumps(TEXTS)},"cases":[\n' + ",\n".join(lines) + "]}\n")


if __name__ == "__main__":
    main()
