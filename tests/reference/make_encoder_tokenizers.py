"""Writes tests/data/text/encoder_cases.json: encoders' tokenizers, and what transformers makes of texts and pairs.

Run make_tokenizers.py first, whose shared files and needs these have too.
"""

import json
import tempfile
from pathlib import Path

from make_tokenizers import assemble, results, write_entries
from tokenizer_cases import byte_json, folder, metaspace_json, token
from tokenizer_vocabularies import DATA, PROSE, dump, step
from tokenizers import normalizers, pre_tokenizers
from transformers import AutoTokenizer

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[QUESTION]", "<s>", "</s>", "<pad>", "<mask>"]
PLAIN = "PreTrainedTokenizerFast"
# Two texts and a limit: no cut, one text cut, the longer cut, and both cut with an odd token left over.
PAIRS = [
    (" Café  naïve <mask> 分片 한😀 İx ﬁne…", "the ranks [SEP] " + "a" * 101, 0),
    (PROSE[2], None, 9),
    ("the rank", PROSE[0], 17),
    (PROSE[0], PROSE[1], 12),
    (PROSE[1], PROSE[0], 13),
    (PROSE[0], PROSE[0], 12),
]


def write_vocabularies():
    pieces = set()
    for lowercase in (True, False):
        text = normalizers.BertNormalizer(lowercase=lowercase).normalize_str(" ".join(PROSE[:4]))
        for word, _ in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(text):
            pieces |= {word[:1], word[:4]} | {"##" + word[i : i + n] for i in range(1, len(word)) for n in (1, 3)}
    vocabulary = SPECIAL + sorted(pieces)
    (DATA / "vocab.txt").write_text("".join(piece + "\n" for piece in vocabulary))
    (DATA / "residues.txt").write_text("\n".join(["<cls>", "<pad>", "<eos>", "<unk>", *"aehkrtL.-", "<mask>"]))
    model = step("WordPiece", vocab={piece: index for index, piece in enumerate(vocabulary)}, unk_token="[UNK]")
    document = {
        "added_tokens": [token(name, True) | {"id": index} for index, name in enumerate(SPECIAL[:5])],
        "normalizer": step("BertNormalizer", clean_text=True, handle_chinese_chars=True, lowercase=True),
        "pre_tokenizer": step("BertPreTokenizer"),
        "post_processor": step("BertProcessing", sep=["[SEP]", 3], cls=["[CLS]", 2]),
        "decoder": step("WordPiece", prefix="##", cleanup=True),
        "model": model | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 6},
    }
    (DATA / "word_pieces.json").write_text(dump(document))


def folders():
    lines, whole = {"vocab.txt": "vocab.txt"}, {"tokenizer.json": "word_pieces.json"}
    unigram = {"tokenizer.json": "unigram.json"}
    roberta = step("RobertaProcessing", sep=["a", 65], cls=["b", 66], trim_offsets=True, add_prefix_space=False)
    return {
        "bert": folder("bert", None, whole),
        "bert_lines": folder("distilbert", None, lines, do_lower_case=False, clean_up_tokenization_spaces=True),
        "bert_plain": folder("bert", PLAIN, whole, truncation_side="left"),
        "splinter": folder("splinter", None, lines, strip_accents=False, tokenize_chinese_chars=False),
        "mpnet": folder("mpnet", None, lines),
        "esm": folder("esm", None, {"vocab.txt": "residues.txt"}),
        "perceiver": folder("perceiver", "PerceiverTokenizer", {}),
        "roberta": folder("bart", None, {"vocab.json": "vocab.json", "merges.txt": "merges.txt"}),
        "roberta_plain": folder("modernbert", PLAIN, byte_json(post_processor=roberta)),
        "xlm_roberta": folder("xlm-roberta", None, unigram),
        "camembert": folder("camembert", None, unigram),
        "albert": folder("albert", None, {"spiece.model": "unigram.model"}, cls_token="<pad>", sep_token="</s>"),
        "deberta": folder("deberta-v2", None, {"spm.model": "unigram.model"}, unk_token="<unk>"),
        "byte_fallback": folder("falcon", PLAIN, metaspace_json(post_processor=roberta | {"trim_offsets": False})),
    }


def trimmed(text, start, end):
    """In bytes, without the spaces around it. One that is only spaces has no place."""
    part = text[start:end]
    start, end = end - len(part.lstrip()), start + len(part.rstrip())
    return [len(text[:start].encode()), len(text[:end].encode())] if start < end else None


def pair_result(tokenizer, text, pair, limit):
    options = {"truncation": True, "max_length": limit} if limit else {}
    found = tokenizer(text, pair, return_token_type_ids=True, return_offsets_mapping=tokenizer.is_fast, **options)
    dropped = len(tokenizer(text, pair).input_ids) - len(found.input_ids)
    row = {"text": text, "pair": pair, "limit": limit, "ids": found.input_ids, "dropped": dropped}
    if not tokenizer.is_fast:
        return row
    places = zip(found.sequence_ids(), found.offset_mapping, strict=True)
    spans = [None if which is None else trimmed((text, pair)[which], *span) for which, span in places]
    return row | {"type_ids": found.token_type_ids, "bytes": spans}


def main():
    write_vocabularies()
    texts, cases = json.loads((DATA / "texts.json").read_text()), {}
    for name, files in folders().items():
        with tempfile.TemporaryDirectory() as scratch:
            assemble(files, path := Path(scratch))
            tokenizer = AutoTokenizer.from_pretrained(path)
        pairs = [pair_result(tokenizer, *pair) for pair in PAIRS]
        cases[name] = {"files": files, "results": results(tokenizer, texts), "pairs": pairs}
    write_entries("encoder_cases.json", cases)


if __name__ == "__main__":
    main()
