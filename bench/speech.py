"""Compare transcribing in int8 with CTranslate2, on two threads, in alternating rounds.

Usage: speech.py CLI MODEL...    (needs ctranslate2, transformers, torch, soundfile, soxr and the program espeak-ng)

A MODEL is a Whisper folder. Its conversion is kept beside it, as MODEL-ct2. Both sides read the same file, resample it,
make the spectrogram and decode greedily with timestamps, window after window. Loading and a first run are not counted.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import ctranslate2
import numpy as np
import soundfile
import soxr
import torch
import transformers

THREADS, ROUNDS, RATE, WINDOW = 2, 5, 16000, 3000
SENTENCES = [
    "Good morning, and welcome to the evening news.",
    "The government has announced a new plan to build more houses in the north of the country.",
    "Many people say that the price of food is too high, and that it is difficult to find a job.",
    "Scientists have discovered a small planet which moves around a distant star.",
    "They believe that there could be water on its surface, but they need more information.",
    "In the world of sport, the national team won an important game on Saturday afternoon.",
    "Thousands of people came to the city to celebrate with their families and friends.",
    "The president will travel to Europe next week to talk about energy and education.",
    "A new hospital is going to open in September, with room for five hundred patients.",
    "Tomorrow the weather will be cold in the morning, with a little rain in the south.",
    "That is all for today. Thank you for listening, and have a wonderful weekend.",
]
CLIPS = {"short": SENTENCES[:2], "long": SENTENCES}


class Run(NamedTuple):
    seconds: float
    tokens: int


class Peer:
    def __init__(self, folder: Path) -> None:
        converted = folder.with_name(folder.name + "-ct2")
        if not converted.exists():
            ctranslate2.converters.TransformersConverter(str(folder)).convert(str(converted), quantization="int8")
        self.model = ctranslate2.models.Whisper(str(converted), compute_type="int8", intra_threads=THREADS)
        self.extractor: Any = transformers.WhisperFeatureExtractor.from_pretrained(folder)
        self.zero = json.loads((folder / "generation_config.json").read_text())["no_timestamps_token_id"] + 1

    def run(self, file: Path) -> Run:
        began = time.perf_counter()
        samples, rate = soundfile.read(file, dtype="float32")
        samples = soxr.resample(samples, rate, RATE)
        padding = "longest" if len(samples) > 30 * RATE else "max_length"
        frames = self.extractor(samples, sampling_rate=RATE, truncation=False, padding=padding).input_features[0]
        start = tokens = 0
        while start < frames.shape[1]:
            window = np.zeros((1, len(frames), WINDOW), np.float32)
            window[0, :, : frames.shape[1] - start] = frames[:, start : start + WINDOW]
            prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>"]
            features = ctranslate2.StorageView.from_array(window)
            ids = self.model.generate(features, [prompt], beam_size=1)[0].sequences_ids[0]
            times = [token >= self.zero for token in ids]
            pairs = [index for index in range(len(ids) - 1) if times[index] and times[index + 1]]
            cut_off = bool(pairs) and times[-2:] != [False, True]
            start += 2 * (ids[pairs[-1]] - self.zero) if cut_off else WINDOW
            tokens += pairs[-1] + 2 if cut_off else len(ids)
        return Run(time.perf_counter() - began, tokens)


def own_run(cli: str, folder: Path, file: Path) -> Run:
    flags = f"--dtype int8 --tp 1 --threads {THREADS} --language en --timestamps --json".split()
    command = [cli, "transcribe", "--model", str(folder), *flags, "--audio", str(file), "--audio", str(file)]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
    return Run(result["elapsed"], sum(len(segment["ids"]) for segment in result["segments"]))


def main() -> None:
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    torch.set_num_threads(1)  # For the spectrogram, as ours. Its idle threads would take time from the peer's.
    print("| Model | Audio | tensorshard | CTranslate2 | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in map(Path, sys.argv[2:]):
            peer = Peer(folder)
            for name, sentences in CLIPS.items():
                file = Path(scratch, f"{name}.wav")
                subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", file, " ".join(sentences)], check=True)
                peer.run(file)
                rounds = [(own_run(sys.argv[1], folder, file), peer.run(file)) for _ in range(ROUNDS)]
                sides = [Run(median(run.seconds for run in runs), runs[0].tokens) for runs in zip(*rounds, strict=True)]
                cells = " | ".join(f"{side.seconds:.3f} s, {side.tokens} tokens" for side in sides)
                ratio = sides[1].seconds / sides[0].seconds
                print(f"| {folder.name} | {soundfile.info(file).duration:.0f} s | {cells} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
