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


def e4m3(code):
    exponent, fraction = code >> 3 & 15, code & 7
    return (-1) ** (code >> 7) * ((8 + fraction) * 2.0 ** (exponent - 10) if exponent else fraction * 2.0**-9)


def table(name):
    """From the header that the page links to."""
    if name == "e4m3":
        return np.array([e4m3(code) for code in range(256)])
    header = Path(__file__).resolve().parents[2] / "include/tensorshard/kernels/packed/layout.hpp"
    entries = header.read_text().partition(f"{name}_values{{")[2].partition("}")[0]
    return np.array([np.float32(entry.strip(" \nF")) for entry in entries.split(",")], dtype=np.float64)


def unpack_cell(take, count, encoding):
    """`take(n)` gives the next n bytes of every row, and `take()` those up to a multiple of four."""
    width, values, group, kind, shift, *nested = encoding.split()
    bits, group, blocks = int(width[1]), int(group), -(-count // 32)
    groups = -(-32 * blocks // group)

    def floats():
        dtype = {"F16": torch.float16, "BF16": torch.bfloat16, "F32": torch.float32}[kind]
        return torch.tensor(take((1 if nested else groups) * dtype.itemsize).copy()).view(dtype).double().numpy()

    def steps():
        return take(groups).view(np.int8)

    def plane(width):
        run = take(4 * width).astype(int)
        return np.hstack([run >> low & (2**width - 1) for low in range(0, 8, width)])

    scales, offsets = floats(), floats() if shift == "offsets" else 0
    scales = scales * (steps() if nested else 1)
    offsets = -scales * steps() if shift == "zeros" else offsets * (steps() if nested and shift == "offsets" else 1)
    take()
    low = 2 ** int(math.log2(bits))
    codes = np.hstack([plane(low) | (plane(bits - low) << low if bits > low else 0) for _ in range(blocks)])
    codes = codes - (0 if shift == "offsets" else 2 ** (bits - 1)) if values == "linear" else table(values)[codes]
    own = np.arange(32 * blocks) // group
    return scales[:, own] * codes + (offsets + 0 * scales)[:, own]


def unpack(rows, depth, encoding):
    end = 0

    def take(count=None):
        nonlocal end
        start, end = end, end + (-end % 4 if count is None else count)
        return rows[:, start:end]

    return np.hstack([unpack_cell(take, min(256, depth - first), encoding) for first in range(0, depth, 256)])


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
                if encoding[0] == "P":
                    values = unpack(rows, right - left, encoding)
                matrices[name][first:end, left:right] = values[:, : right - left]

    for name, tensor in manifest["tensors"].items():
        if tensor["encoding"][0] == "Q" and name + ":outliers" in matrices:
            matrices[name][:, matrices[name + ":outlier_columns"].ravel().astype(int)] = matrices[name + ":outliers"]
        if name + ":order" in matrices:
            matrices[name] = matrices[name][:, matrices[name + ":order"].ravel().argsort()]
        if ":" not in name:
            yield name, (matrices[name].T if tensor.get("transposed") else matrices[name]).reshape(tensor["shape"])


if __name__ == "__main__":
    decoded, merged = dict(read(Path(sys.argv[1]))), load_file(sys.argv[2])
    assert decoded.keys() == merged.keys()
    for name, values in decoded.items():
        np.testing.assert_allclose(merged[name].double().numpy(), values, rtol=0, atol=1e-6 * abs(values).max())
    print(len(decoded), "tensors agree")
