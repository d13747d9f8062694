"""The texts that the tokenizers are tested on, and the small vocabularies that their cases share."""

import base64
import io
import json
import random
import tempfile
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.tokenization_utils_base import generate_merges

DATA = Path(__file__).resolve().parent.parent / "data" / "text"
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


def step(kind, **fields):
    return {"type": kind, **fields}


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


def write_word_ends(corpus):
    """OpenAI GPT's kind. It is not trained, since with a suffix the trainer's ids vary from run to run."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.BPEDecoder()
    text = tokenizer.normalizer.normalize_str(" ".join(corpus[: len(PROSE)]))
    words = [[*word[:-1], word[-1] + "</w>"] for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)]
    pieces = {"".join(word[i : i + length]) for word in words for i in range(len(word)) for length in (1, 2, 3)}
    pieces |= {character + end for character in "ÉéAW\u0301" for end in ("", "</w>")}  # For other normalisers.
    vocab = {piece: index for index, piece in enumerate(["<unk>", *sorted(pieces)])}
    tokenizer.model = models.BPE(vocab, generate_merges(vocab), unk_token="<unk>", end_of_word_suffix="</w>")
    tokenizer.add_special_tokens(["<unk>"])
    (DATA / "word_ends.json").write_text(dump(json.loads(tokenizer.to_str())))


def write_tiktoken(pieces):
    """Kimi's kind, from the pieces of a byte-level vocabulary."""
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    tokens = [base64.b64encode(bytes(map(byte_of.get, piece))).decode() for piece in pieces]
    (DATA / "tiktoken.model").write_text("".join(f"{token} {rank}\n" for rank, token in enumerate(tokens)))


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

    write_tiktoken([piece for piece in document["model"]["vocab"] if piece != END])
    write_word_ends(plain)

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
