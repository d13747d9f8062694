"""Verify and decode a sharded folder by docs/sharded-format.md alone, and compare it with what `merge` wrote.

Usage: read_sharded.py FOLDER MERGED.safetensors    (needs the packages numpy, torch, safetensors and xxhash)
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
import torch
import xxhash
from safetensors.torch import load_file

SIGNS = np.array([-1 if 0x9E3779B97F4A7C15 >> column & 1 else 1 for column in range(64)])
HADAMARD = np.array([[(-1) ** (i & j).bit_count() for j in range(64)] for i in range(64)])


def dequantize(rows, bits):
    halves = 1 if bits == 8 else 2
    records = rows.reshape(len(rows), -1, 2 * halves + 8 * bits)
    grid = records[..., : 2 * halves].copy().view("<f2").astype(np.float64)
    codes = np.empty((*records.shape[:2], 64))
    for column in range(64):
        b, w = divmod(column, 16)
        q, s = divmod(w, 4)
        words = records[..., 2 * halves + b :: 4].astype(int)
        if bits == 8:
            codes[..., column] = words[..., w] - 128
        elif bits == 4:
            codes[..., column] = words[..., w // 2] >> w % 2 * 4 & 15
        else:
            low, top = words[..., 3 * q + s // 2] >> s % 2 * 4 & 15, words[..., 3 * q + 2] >> 2 * s & 3
            codes[..., column] = low | top << 4
    values = grid[..., :1] * codes + (0 if bits == 8 else grid[..., 1:])
    return (values @ HADAMARD / 8 * SIGNS).reshape(len(rows), -1)


def read(folder):
    text = (folder / "tensorshard.json").read_bytes()
    manifest = json.loads(text)
    assert xxhash.xxh64_hexdigest(text[29 : text.rindex(b"}") + 1]) == manifest["checksum"]
    matrices = {}
    for name, tensor in manifest["tensors"].items():
        shape = (tensor["shape"][0], math.prod(tensor["shape"][1:]))
        matrices[name] = np.full(shape[::-1] if tensor.get("transposed") else shape, np.nan)

    for file, slices in manifest["files"].items():
        stored = load_file(folder / file)
        for name, bounds in slices.items():
            encoding = manifest["tensors"][name]["encoding"]
            for first, end, left, right in np.reshape(bounds, (-1, 4)).tolist():
                key = f"{name}@{first},{left}"
                rows = stored[key].view(torch.uint8).numpy()
                seed = xxhash.xxh64_intdigest((manifest["save_id"] + key).encode())
                sums = [xxhash.xxh64_intdigest(row, (seed + first + i) % 2**64) % 2**32 for i, row in enumerate(rows)]
                assert sums == stored[key + "#"].numpy().view("<u4").ravel().tolist(), key
                values = dequantize(rows, int(encoding[1])) if encoding[0] == "Q" else stored[key].double().numpy()
                matrices[name][first:end, left:right] = values[:, : right - left]

    for name, tensor in manifest["tensors"].items():
        if tensor["encoding"][0] == "Q" and name + ":outliers" in matrices:
            matrices[name][:, matrices[name + ":outlier_columns"].ravel().astype(int)] = matrices[name + ":outliers"]
        if ":" not in name:
            yield name, (matrices[name].T if tensor.get("transposed") else matrices[name]).reshape(tensor["shape"])


if __name__ == "__main__":
    decoded, merged = dict(read(Path(sys.argv[1]))), load_file(sys.argv[2])
    assert decoded.keys() == merged.keys()
    for name, values in decoded.items():
        np.testing.assert_allclose(merged[name].double().numpy(), values, rtol=0, atol=1e-6 * abs(values).max())
    print(len(decoded), "tensors agree")
