"""Has PyTorch and safetensors write the files in tests/data/checkpoint.

expected.safetensors holds each tensor as PyTorch converts it to contiguous float32.
"""

import io
import zipfile
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import save_file

DATA = Path(__file__).resolve().parents[1] / "data" / "checkpoint"


def views():
    base = torch.randn(6, 10)
    cube = torch.randn(3, 4, 5).bfloat16()
    tagged = torch.randn(2, 3)
    tagged.note = "attributes change how a tensor is pickled"
    return OrderedDict(
        base=base,
        transposed=base.T,
        window=base[2:5, 3:9],
        every_other=base[1::2, ::3],
        column=base[:, 4],
        broadcast=base[0].expand(4, 10),
        scalar=base[3, 3],
        empty=torch.zeros(0, 4),
        permuted=cube.permute(2, 0, 1),
        inner_swapped=cube.transpose(1, 2),
        parameter=torch.nn.Parameter(torch.randn(3, 3).half()),
        tagged=tagged,
    )


def every_type():
    """The second list came after the legacy format. Each 8-bit float is there, NaNs aside."""
    old = {
        str(t): (torch.randn(5, 9) * 50).to(t) for t in (torch.float64, torch.float32, torch.float16, torch.bfloat16)
    }
    old |= {str(t): torch.randint(-99, 99, (37,)).to(t) for t in (torch.int64, torch.int32, torch.int16, torch.int8)}
    old |= {"torch.uint8": torch.arange(200, 237).to(torch.uint8), "torch.bool": torch.randn(37) > 0}
    new = {str(t): torch.arange(40000, 40037).to(t) for t in (torch.uint64, torch.uint32, torch.uint16)}
    for kind in (torch.float8_e4m3fn, torch.float8_e5m2):
        codes = torch.arange(256).to(torch.uint8)
        new[str(kind)] = codes[~codes.view(kind).float().isnan()].view(kind)
    return old, new


def repack(source, target, compression):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        new.comment = b"repacked"
        for name in old.namelist():
            new.writestr(name, old.read(name))


if __name__ == "__main__":
    torch.manual_seed(0)
    DATA.mkdir(parents=True, exist_ok=True)
    old_types, new_types = every_type()
    legacy = views() | old_types
    everything = legacy | new_types
    save_file(
        {k: v.detach().float().contiguous().clone() for k, v in everything.items()}, DATA / "expected.safetensors"
    )
    save_file({k: v.detach().contiguous().clone() for k, v in everything.items()}, DATA / "types.safetensors")
    torch.save(everything, DATA / "zip.bin")
    torch.save(legacy, DATA / "legacy.bin", _use_new_zipfile_serialization=False)
    torch.save(
        {"epoch": 2**70, "lr": 0.1, "seen": {1}, "state_dict": everything}, DATA / "nested.bin", pickle_protocol=4
    )

    small = io.BytesIO()
    torch.save({"base": everything["base"]}, small)
    repack(small, DATA / "deflated.bin", zipfile.ZIP_DEFLATED)
    zipfile.ZIP64_LIMIT = 0  # Every size and offset goes into the 64-bit fields, as in a file above 4 GiB.
    repack(DATA / "zip.bin", DATA / "zip64.bin", zipfile.ZIP_STORED)
