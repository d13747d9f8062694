#!/usr/bin/env python3
"""Write tests/data/speech: a tiny Whisper with transformers' logits and transcripts, and whisper-tiny's of a sentence.

Usage: make_speech.py     (needs torch, transformers 5, numpy, soundfile, soxr and the program espeak-ng)

whisper.json has the form of make_models.py's samples. The model's window is one second.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
import transformers as hf
from make_models import OUTPUT as MODELS
from make_models import spread_of, weights
from model_samples import Sample

OUTPUT = MODELS.parent / "speech"
RATE, SEED = 16000, 0
LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMN"
END, START, NO_TIMESTAMPS = 40, 41, 47
CONFIG = dict(model_type="whisper", vocab_size=99, num_mel_bins=22, d_model=36, encoder_layers=2, decoder_layers=2,
              encoder_attention_heads=2, decoder_attention_heads=3, encoder_ffn_dim=50, decoder_ffn_dim=44,
              max_source_positions=50, max_target_positions=20, scale_embedding=True, pad_token_id=END,
              bos_token_id=END, eos_token_id=END, decoder_start_token_id=START)
SAMPLE = Sample(CONFIG, boost={"self_attn.out_proj": 5, "encoder_attn.out_proj": 2, "encoder_attn.q_proj": 3,
                               "decoder.embed_positions": 6, "embed_tokens": 6})
ENGLISH = dict(decoder_start_token_id=START, eos_token_id=END, pad_token_id=END, no_timestamps_token_id=NO_TIMESTAMPS,
               suppress_tokens=[3, 7, *range(START, NO_TIMESTAMPS)], begin_suppress_tokens=[0, END], max_length=20,
               max_initial_timestamp_index=5, is_multilingual=False)
MULTILINGUAL = ENGLISH | dict(is_multilingual=True, lang_to_id={"<|en|>": 42, "<|de|>": 43, "<|fr|>": 44},
                              task_to_id={"translate": 45, "transcribe": 46}, forced_decoder_ids=[[1, None], [2, 46]])
SETTINGS = {"english": ENGLISH, "multilingual": MULTILINGUAL,
            "tuned": MULTILINGUAL | dict(forced_decoder_ids=[[1, 44], [2, 45]], max_new_tokens=7)}
TOKENIZER = dict(pre_tokenizer=dict(type="ByteLevel", add_prefix_space=False, use_regex=False),
                 decoder=dict(type="ByteLevel"),
                 model=dict(type="BPE", merges=[], vocab={letter: index for index, letter in enumerate(LETTERS)}))
SENTENCE = "Hello world, this is a test. We are going to walk in the park."


def chirp(samples):
    """The same function as in tests/speech/helpers.hpp."""
    t = np.arange(samples) / RATE
    return (0.4 * np.sin(2 * np.pi * (200 + 600 * t) * t) * (0.55 + 0.45 * np.sin(8 * t))).astype(np.float32)


def features_of(audio, **settings):
    extractor = hf.WhisperFeatureExtractor(**settings)
    whole = dict(truncation=False, padding="longest") if len(audio) > extractor.n_samples else {}
    return extractor(audio, sampling_rate=RATE, return_tensors="pt", **whole).input_features


def segments_of(model, features, language="", translate=False, timestamps=False):
    options = dict(language=language or None, task="translate" if translate else None)
    found = model.generate(features, return_segments=True, return_timestamps=timestamps or None, **options)
    return [dict(start=round(float(each["start"]), 2), end=round(float(each["end"]), 2), ids=each["tokens"].tolist())
            for each in found["segments"][0]]


def transcripts(model):
    for name, settings in SETTINGS.items():
        model.generation_config = hf.GenerationConfig(**settings)
        choices = [{}, dict(language="French"), dict(translate=True)] if name == "multilingual" else [{}]
        for choice in choices:
            for samples, timestamps in [(11111, False), (11111, True), (75001, False)]:
                features = features_of(chirp(samples), feature_size=22, chunk_length=1)
                options = choice | dict(timestamps=timestamps)
                segments = segments_of(model, features, **options)
                # A case that rounding could change is of no use.
                if segments == segments_of(model, features + 1e-3 * torch.randn_like(features), **options):
                    text = "".join(LETTERS[id] for each in segments for id in each["ids"] if id < END)
                    spoken = "fr" if "language" in choice else dict(english="en", tuned="fr").get(name)
                    spoken = spoken or ["en", "de", "fr"][int(model.detect_language(features, None, None, 100)) - 42]
                    yield dict(settings=name, samples=samples, **options, spoken=spoken, text=text, segments=segments)


def tiny():
    model = hf.WhisperForConditionalGeneration(hf.WhisperConfig(**CONFIG)).eval()
    recipes = {}
    for name, tensor in model.named_parameters():
        recipes[name] = [spread_of(SAMPLE, name, tensor.shape), list(tensor.shape)]
        tensor.copy_(weights(SEED, name, *recipes[name]))
    features = features_of(chirp(11111), feature_size=22, chunk_length=1)
    ids = np.random.default_rng(0).integers(0, 99, 20).tolist()
    model(features, decoder_input_ids=torch.tensor([ids])).logits.numpy().tofile(OUTPUT / "whisper.f32")
    features[0].T.contiguous().numpy().tofile(OUTPUT / "short-22.f32")
    longer = features_of(chirp(16999), feature_size=128, chunk_length=1)
    longer[0].T.contiguous().numpy().tofile(OUTPUT / "long-128.f32")
    record = dict(reference="transformers", config=CONFIG, seed=SEED, stepwise=False, source=[], prompt=[], greedy=[])
    return record | dict(ids=ids, tensors=recipes, tokenizer=TOKENIZER, settings=SETTINGS, cases=[*transcripts(model)])


def published(name="openai/whisper-tiny"):
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "speech.wav")
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", file, SENTENCE], check=True)
        audio, rate = soundfile.read(file, dtype="float32")
    model = hf.WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    ids = model.generate(features_of(soxr.resample(audio, rate, RATE)))[0]
    text = hf.AutoTokenizer.from_pretrained(name).decode(ids, skip_special_tokens=True)
    return dict(model=name, sentence=SENTENCE, text=text)


def main():
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    hf.logging.set_verbosity_error()
    OUTPUT.mkdir(exist_ok=True)
    for name, record in [("whisper", tiny()), ("published", published())]:
        lines = (f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in record.items())
        (OUTPUT / f"{name}.json").write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    main()
