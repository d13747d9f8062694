"""Time embedding 2,000 texts of mixed length in int8, against ONNX Runtime, OpenVINO and CTranslate2.

Usage: embedding.py CLI WORK_FOLDER [ROUNDS]

The model is all-MiniLM-L6-v2, on two threads. Every engine tokenises, pools and normalises. A peer gets the texts
sorted by length, in batches of the size that suits it best. Our time is the whole command's, with loading and writing.
The first run converts the model and finds those sizes, and keeps both in WORK_FOLDER.

Needs transformers, torch, onnx, onnxruntime, openvino, nncf and ctranslate2.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from numpy.typing import NDArray

MODEL, EXPORTED = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
TEXTS, THREADS, MAX_TOKENS = 2000, 2, 256
BATCH_TOKENS = (128, 256, 512, 1024, 2048)

Floats = NDArray[np.float32]
Batch = dict[str, NDArray[np.int64]]
Forward = Callable[[Batch], Floats]


def make_texts() -> list[str]:
    """Stretches of Python's own manual, from a query's length to a long paragraph's."""
    words = [word for name in sorted(topics) for word in topics[name].split() if word.strip(".,").isalpha()]
    draw = random.Random(0)
    lengths = [min(max(int(draw.lognormvariate(3.6, 0.9)), 3), 300) for _ in range(TEXTS)]
    starts = [draw.randrange(len(words) - 300) for _ in lengths]
    return [" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=True)]


def fetch(name: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(name, file))


def open_tokenizer() -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(fetch(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer


def batches(tokenizer: Any, texts: list[str], most_tokens: int) -> Iterator[tuple[list[int], Batch]]:
    ids = [each.ids for each in tokenizer.encode_batch_fast(texts)]
    order = sorted(range(len(ids)), key=lambda index: -len(ids[index]))
    while order:
        longest = len(ids[order[0]])
        count = max(most_tokens // longest, 1)
        chosen, order = order[:count], order[count:]
        padded = np.zeros((len(chosen), longest), np.int64)
        for row, index in enumerate(chosen):
            padded[row, : len(ids[index])] = ids[index]
        yield chosen, {"input_ids": padded, "attention_mask": np.sign(padded), "token_type_ids": 0 * padded}


def embed(forward: Forward, tokenizer: Any, texts: list[str], most_tokens: int) -> Floats:
    vectors = np.empty((len(texts), 384), np.float32)
    for chosen, batch in batches(tokenizer, texts, most_tokens):
        vectors[chosen] = (batch["attention_mask"][:, None].astype(np.float32) @ forward(batch))[:, 0]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def onnx_runtime(work: Path) -> Forward:
    """With attention and norms fused, and then dynamic int8."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    if not (file := work / "int8.onnx").exists():
        fused = optimize_model(fetch(EXPORTED, "onnx/model.onnx"), "bert", num_heads=12, hidden_size=384)
        fused.save_model_to_file(str(work / "fused.onnx"))
        quantize_dynamic(work / "fused.onnx", file, per_channel=True, extra_options={"DefaultTensorType": 1})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(file, options)
    return lambda batch: session.run(None, batch)[0]


def open_vino(work: Path) -> Forward:
    """With static int8, calibrated on some of the texts."""
    import openvino

    core = openvino.Core()
    if not (file := work / "int8.xml").exists():
        import nncf

        samples = [batch for _, batch in batches(open_tokenizer(), make_texts()[:100], 256)]
        model = core.read_model(fetch(EXPORTED, "onnx/model.onnx"))
        openvino.save_model(nncf.quantize(model, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER), file)
    settings = {"INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY", "ENABLE_HYPER_THREADING": True}
    request = core.compile_model(file, "CPU", settings).create_infer_request()
    return lambda batch: request.infer(batch, share_inputs=True, share_outputs=True)[0]


def c_translate(work: Path) -> Forward:
    import ctranslate2

    if not (folder := work / "ctranslate2").exists():
        ctranslate2.converters.TransformersConverter(MODEL).convert(str(folder), quantization="int8")
    encoder = ctranslate2.Encoder(str(folder), compute_type="int8", intra_threads=THREADS)

    def forward(batch: Batch) -> Floats:
        ids, lengths = batch["input_ids"].astype(np.int32), batch["attention_mask"].sum(1).astype(np.int32)
        view = ctranslate2.StorageView.from_array
        return np.array(encoder.forward_batch(view(ids), view(lengths)).last_hidden_state, np.float32)

    return forward


def ours(cli: str, folder: str, work: Path, dtype: str) -> Floats:
    flags = f"--dtype {dtype} --tp 1 --threads {THREADS}".split()
    files = ["--model", folder, "--input", str(work / "texts.txt"), "--output", str(work / f"{dtype}.npy")]
    subprocess.run([cli, "embed", *files, *flags], check=True, stderr=subprocess.DEVNULL)
    vectors: Floats = np.load(work / f"{dtype}.npy")
    return vectors


def timed(work: Callable[[], Floats]) -> tuple[float, Floats]:
    time.sleep(0.2)  # The threads of the engine before stop spinning.
    start = time.perf_counter()
    vectors = work()
    return time.perf_counter() - start, vectors


def best_batch(record: Path, run: Callable[[int], Floats]) -> int:
    if not record.exists():
        seconds = {size: min(timed(partial(run, size))[0] for _ in range(2)) for size in BATCH_TOKENS}
        record.write_text(json.dumps(seconds))
    measured = json.loads(record.read_text())
    return int(min(measured, key=measured.get))


def main() -> None:
    if len(sys.argv) not in (3, 4):
        raise SystemExit(__doc__)
    # OpenVINO and NNCF send no telemetry where CI is set.
    os.environ.update(CI="true", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ["RAYON_NUM_THREADS"] = str(THREADS)
    cli, work, rounds = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) == 4 else 5
    work.mkdir(parents=True, exist_ok=True)
    texts, tokenizer = make_texts(), open_tokenizer()
    (work / "texts.txt").write_text("\n".join(texts) + "\n")
    folder = subprocess.run([cli, "download", "--model", MODEL], check=True, capture_output=True, text=True).stdout[:-1]

    engines = {"tensorshard": partial(ours, cli, folder, work, "int8")}
    for name, start in (("ONNX Runtime", onnx_runtime), ("OpenVINO", open_vino), ("CTranslate2", c_translate)):
        forward = start(work)
        size = best_batch(work / f"{start.__name__}.json", partial(embed, forward, tokenizer, texts[:200]))
        engines[f"{name}, {size} tokens a batch"] = partial(embed, forward, tokenizer, texts, size)
    exact = np.load(work / "f32.npy") if (work / "f32.npy").exists() else ours(cli, folder, work, "f32")

    runs = [{name: timed(run) for name, run in engines.items()} for _ in range(rounds)]
    speeds = {name: TEXTS / statistics.median(each[name][0] for each in runs) for name in engines}
    print(f"{TEXTS} texts, {sum(len(each) for each in tokenizer.encode_batch_fast(texts))} tokens, {rounds} rounds\n")
    print("| Engine | Texts/s | Least cosine with f32 |\n|---|---|---|")
    for name, speed in speeds.items():
        print(f"| {name} | {speed:.0f} | {(runs[0][name][1] * exact).sum(1).min():.4f} |")
    print(f"\n{speeds.pop('tensorshard') / max(speeds.values()):.2f} times the best")


if __name__ == "__main__":
    main()
