"""Embedding, classifying, reranking and transcribing."""

from dataclasses import asdict

import numpy as np
import pytest
import tensorshard
from encoders_test import encoder
from speech_test import LONG, SHORT, wave, whisper
from support import CASES, each, printed, sample
from tensorshard import LLM, InvalidArgument, Label, Relevance, Span, TensorshardWarning

TEXTS = CASES["texts"]
pytestmark = pytest.mark.filterwarnings("ignore:.*(pooling|truncated|does not use|unused|emulate)")


@pytest.mark.parametrize(("loading", "options", "flags"), [
    ({}, {}, []),
    ({"ranks": 2}, {"dimensions": 8, "normalize": True}, ["--dimensions", 8, "--normalize"]),
    ({"pooling": "cls", "max_tokens": 5}, {"prompt": "a "}, ["--pooling", "cls", "--max-tokens", 5, "--prefix", "a "]),
    ({"pooling": "none"}, {}, ["--pooling", "none"]),
])
def test_embed(loading, options, flags, tmp_path):
    printed("embed", "--model", encoder(), *each("--prompt", TEXTS), "--output", tmp_path / "out.npy", *flags)
    wanted = np.load(tmp_path / "out.npy")
    with LLM(encoder(), threads=1, **loading) as llm:
        assert llm.info.task == "embed"
        assert np.array_equal(llm.embed(TEXTS, **options), wanted)
        assert llm.embed([], **options).shape == (0, wanted.shape[1])
        first = llm.embed(TEXTS[0], **options)
        assert np.array_equal(first, wanted[:len(first)] if loading.get("pooling") == "none" else wanted[0])


def test_many_texts_and_none():
    with LLM(encoder(), threads=1, chunk=16) as llm:
        with pytest.warns(TensorshardWarning, match="truncated to 16 tokens: 1 of 2 texts"):
            llm.embed(["a", "a " * 20])
        assert np.array_equal(llm.embed(TEXTS * 200), np.tile(llm.embed(TEXTS), (200, 1)))
        assert len(llm.embed([])) == 0
        with pytest.raises(InvalidArgument, match='no prompt named "query"'):
            llm.embed("a", prompt_name="query")


def classified(name, texts, *flags):
    return printed("classify", "--model", sample(f"encoders/{name}"), "--json", *each("--prompt", texts), *flags)


def span_of(row, text):
    start, end = (len(text.encode()[:row[key]].decode()) for key in ("start_byte", "end_byte"))
    assert text[start:end] == row["text"]
    return Span(text=row["text"], label=row.get("label", ""), start=start, end=end, score=row["score"])


def test_labels():
    wanted = classified("bert-text", TEXTS, "--pair", "the rank", "--top", 2)
    with LLM(sample("encoders/bert-text"), threads=1) as llm:
        assert llm.info.labels == ["low", "middle", "high"]
        got = llm.classify(TEXTS, "the rank", top=2)
        assert [one.labels for one in got] == [[Label(**label) for label in row["labels"]] for row in wanted]
        assert llm.classify(TEXTS[0], "the rank", top=2) == got[0]
        assert {label.label for label in llm.classify("a shard").labels} == set(llm.info.labels)
        assert isinstance(got[0], tensorshard.Classification)
        with pytest.raises(InvalidArgument, match="5 texts, but 1 pairs"):
            llm.classify(TEXTS, ["a"])


def test_entities_and_answers_count_characters():
    text = "\u2003 é é the rank reads éach shard"
    [wanted] = classified("bert-token", [text])
    with LLM(sample("encoders/bert-token"), threads=1) as llm:
        assert llm.classify(text).entities == [span_of(row, text) for row in wanted["entities"]]
    assert wanted["entities"][0]["start_byte"] > 3
    [wanted] = classified("bert-span", ["a shard?"], "--pair", text)
    with LLM(sample("encoders/bert-span"), threads=1) as llm:
        assert llm.classify(["a shard?"], [text])[0].answer == span_of(wanted["answer"], text)


def test_masks():
    [wanted] = classified("bert-word", ["a [MASK] reads [MASK]"])
    with LLM(sample("encoders/bert-word"), threads=1, task="classify") as llm:
        assert llm.classify("a [MASK] reads [MASK]").masks == [
            [Label(label=word["word"], id=word["id"], score=word["score"]) for word in words]
            for words in wanted["masks"]]


def test_rerank():
    wanted = printed("rerank", "--model", encoder(True), "--json", "--query", "a shard", *each("--prompt", TEXTS))
    with LLM(encoder(True), threads=1) as llm:
        assert llm.rerank("a shard", TEXTS) == [Relevance(index=row["index"], score=row["score"]) for row in wanted]
        assert sorted(each.index for each in llm.rerank("a shard", TEXTS)) == list(range(len(TEXTS)))


@pytest.mark.parametrize(("samples", "options", "flags"), [
    (SHORT, {}, []),
    (LONG, {"language": "German", "translate": True, "timestamps": True},
     ["--language", "German", "--translate", "--timestamps"]),
])
def test_transcribe(samples, options, flags, tmp_path):
    (file := tmp_path / "audio.wav").write_bytes(data := wave(samples))
    [wanted] = printed("transcribe", "--model", whisper(), "--dtype", "f32", "--audio", file, "--json", *flags)
    del wanted["file"], wanted["elapsed"]
    with LLM(whisper(), dtype="f32", threads=1) as llm:
        got = llm.transcribe(file, **options)
        assert isinstance(got, tensorshard.Transcript) and isinstance(got.segments[0], tensorshard.Segment)
        assert asdict(got) == wanted
        assert (got.language, got.duration) == (wanted["language"], pytest.approx(samples / 16000))
        assert all(segment.start <= segment.end for segment in got.segments)
        assert llm.transcribe(data, **options) == got
        assert llm.transcribe(np.frombuffer(data[44:], np.float32).astype(float), sample_rate=16000, **options) == got


def test_bad_audio():
    with LLM(whisper(), threads=1) as llm:
        for audio, rate, kind, cause in [
            ("absent.wav", None, tensorshard.FileError, "absent.wav"),
            (b"no audio at all", None, tensorshard.FileError, "the audio"),
            (np.zeros(9), None, InvalidArgument, "needs its sample_rate"),
            (np.zeros(9), 5, InvalidArgument, "5 Hz"),
            (np.zeros(0), 16000, InvalidArgument, "empty"),
            (np.zeros(9, np.int16), 16000, InvalidArgument, "floats"),
            (np.zeros((9, 2)), 16000, InvalidArgument, "one channel"),
        ]:
            with pytest.raises(kind, match=cause):
                llm.transcribe(audio, sample_rate=rate)


def test_a_model_does_only_its_task(llm):
    with pytest.raises(InvalidArgument, match='loaded to generate: load it with task="embed"'):
        llm.embed("a")
    with pytest.raises(InvalidArgument, match="takes no audio"):
        llm.transcribe("audio.wav")
    with LLM(encoder(), threads=1) as bert:
        for call in (bert.generate, bert.chat, bert.score, bert.classify):
            with pytest.raises(InvalidArgument, match="this BERT was loaded"):
                call("a")
