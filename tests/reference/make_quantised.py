"""Write the samples in tests/data/quantised: tiny models with random codes, which each format's own library decodes.

Usage: make_quantised.py    (needs torch, transformers, gguf, gptqmodel, autoawq, compressed-tensors, bitsandbytes, mlx)

A sample is a model folder with logits.f32, which transformers gives for the ids 0 to 39 on the decoded weights.
ggml.safetensors has random blocks of each GGUF type, and their values.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import gguf
import mlx.core as mx
import numpy as np
import torch
import transformers as hf
from awq.utils.packing_utils import dequantize_gemm
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module
from safetensors.torch import load_file, save_file

OUTPUT = Path(__file__).resolve().parents[1] / "data" / "quantised"
SIZES = {"vocab_size": 40, "hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
SIZES |= {"num_hidden_layers": 1, "initializer_range": 0.12}
DENSE = ("llama", {"intermediate_size": 288})  # A whole cell and a short one.
EXPERTS = ("mixtral", {"intermediate_size": 64, "num_local_experts": 3})
FUSED = ("phi3", {"intermediate_size": 32, "pad_token_id": None})
TRANSPOSED = ("gpt2", {"n_inner": 32, "n_positions": 40})


def words(*shape):
    return torch.randint(-(2**31), 2**31, shape).int()


def scales(shape, bits, dtype=torch.float16):
    return ((torch.rand(shape) + 0.5) * 0.3 / 2**bits).to(dtype)


def spread(factors, rows, columns, shape):
    return factors.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: shape[0], : shape[1]]


def scattered(depth, group, key):
    """Modules with the same key have the same order."""
    return (torch.randperm(depth, generator=torch.Generator().manual_seed(sum(key.encode()))) // group).int()


def gptq(name, rows, depth, bits, group, first_format=True, order_key=None):
    size = group if group > 0 else depth
    ordered = order_key and ".experts.0." not in name  # An expert that no token reached keeps its order.
    parts = {
        "qweight": words(depth * bits // 32, rows),
        "qzeros": words(depth // size, rows * bits // 32),
        "scales": scales((depth // size, rows), bits),
        "g_idx": scattered(depth, size, order_key(name)) if ordered else torch.arange(depth).int() // size,
    }
    layer = TorchLinear(bits, group, False, bool(order_key), depth, rows)
    layer.load_state_dict({k: v.float() if k == "scales" else v.clone() for k, v in parts.items()}, assign=True)
    if first_format:
        convert_gptq_v1_to_v2_format_module(layer, bits, torch.int32)
    return parts, layer.dequantize_weight().T


def awq(name, rows, depth):
    parts = {
        "qweight": words(depth, rows // 8),
        "qzeros": words(depth // 32, rows // 8),
        "scales": scales((depth // 32, rows), 4),
    }
    return parts, dequantize_gemm(parts["qweight"], parts["qzeros"], parts["scales"].float(), 4, 32).T


def compressed(name, rows, depth):
    """Another scheme for each kind of module."""
    shape = torch.Size([rows, depth])
    if "o_proj" in name or "q_proj" in name:  # One scale for all, or a scale and a zero point for each row.
        parts = {"weight": torch.randint(-128, 128, shape).char(), "input_scale": torch.ones(1)}
        parts["weight_scale"] = scales((1,) if "o_proj" in name else (rows, 1), 8, torch.float32)
        if "q_proj" in name:
            parts["weight_zero_point"] = torch.randint(-20, 20, (rows, 1)).char()
        return parts, (parts["weight"].float() - parts.get("weight_zero_point", 0)) * parts["weight_scale"]
    bits = 8 if "v_proj" in name else 4
    parts = {"weight_packed": words(rows, depth * bits // 32), "weight_shape": torch.tensor(shape)}
    parts["weight_scale"] = factors = scales((rows, depth // 32), bits, torch.bfloat16)
    codes, groups = unpack_from_int32(parts["weight_packed"], bits, shape).float(), torch.arange(depth) // 32
    if "down_proj" in name:
        parts["weight_g_idx"] = groups = scattered(depth, 32, name)
    if "gate_proj" not in name:
        parts["weight_zero_point"] = words(rows * bits // 32, depth // 32)
        codes -= unpack_from_int32(parts["weight_zero_point"], bits, factors.shape, packed_dim=0)[:, groups]
    return parts, codes * factors.float()[:, groups]


def block_fp8(name, rows, depth):
    codes = torch.randint(0, 127, (rows, depth)) + 128 * torch.randint(0, 2, (rows, depth))
    weight = codes.byte().view(torch.float8_e4m3fn)
    factors = scales((-(-rows // 128), -(-depth // 128)), 8, torch.float32)
    return {"weight": weight, "weight_scale_inv": factors}, weight.float() * spread(factors, 128, 128, weight.shape)


def nf4(name, rows, depth):
    codes, state = quantize_4bit(torch.randn(rows, depth) / 8, quant_type="nf4", compress_statistics="mlp" in name)
    parts = {f"weight.{key}": value.clone() for key, value in state.as_dict(packed=True).items()}
    return parts | {"weight": codes}, dequantize_4bit(codes, state)


MLX_SCHEMES = {"q_proj": (2, 32), "k_proj": (3, 64), "v_proj": (8, 32), "o_proj": (5, 32), "gate_proj": (6, 64)}


def mlx(name, rows, depth):
    bits, group = MLX_SCHEMES.get(name.rpartition(".")[2], (4, 32))
    factors = scales((rows, depth // group), bits, torch.bfloat16)
    parts = {"weight": words(rows, depth * bits // 32).view(torch.uint32), "scales": factors}
    parts["biases"] = factors * -(2 ** (bits - 1))
    arrays = [mx.array((part if key == "weight" else part.float()).numpy()) for key, part in parts.items()]
    return parts, torch.tensor(np.array(mx.dequantize(*arrays, group_size=group, bits=bits)))


def mlx_settings():
    own = {
        f"model.layers.0.{'mlp' if name == 'gate_proj' else 'self_attn'}.{name}": {"bits": bits, "group_size": group}
        for name, (bits, group) in MLX_SCHEMES.items()
    }
    return {"bits": 4, "group_size": 32} | own


def stack_experts(state):
    """As mlx-lm saves them."""
    block = "model.layers.0.block_sparse_moe"
    for stored, stacked in {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}.items():
        for part in ("weight", "scales", "biases"):
            experts = [state.pop(f"{block}.experts.{index}.{stored}.{part}") for index in range(3)]
            state[f"{block}.switch_mlp.{stacked}.{part}"] = torch.stack(experts)


def gptq_sample(model, bits, group, first_format=True, order_key=None):
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group, "desc_act": bool(order_key)}
    settings["checkpoint_format"] = "gptq" if first_format else "gptq_v2"
    return model, settings, partial(gptq, bits=bits, group=group, first_format=first_format, order_key=order_key)


SAMPLES = {
    "gptq-2": gptq_sample(DENSE, 2, 16, first_format=False),
    "gptq-8-rows": gptq_sample(DENSE, 8, -1),
    "gptq-experts": gptq_sample(EXPERTS, 4, 32, order_key=lambda name: name.replace("w3", "w1")),
    "gptq-orders": gptq_sample(DENSE, 4, 32, order_key=lambda name: name),
    "gptq-fused": gptq_sample(FUSED, 4, 32),
    "gptq-transposed": gptq_sample(TRANSPOSED, 4, 32),
    "awq": (DENSE, {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}, awq),
    "compressed": (DENSE, {"quant_method": "compressed-tensors", "format": "mixed-precision"}, compressed),
    "fp8": (DENSE, {"quant_method": "fp8", "weight_block_size": [128, 128]}, block_fp8),
    "nf4": (DENSE, {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, nf4),
    "mlx": (DENSE, mlx_settings(), mlx),
    "mlx-experts": (EXPERTS, mlx_settings(), mlx),
}


def write_sample(folder, model, settings, quantise, scratch):
    family, sizes = model
    hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(family, **SIZES, **sizes)).save_pretrained(scratch)
    decoded = {name: tensor.half() for name, tensor in load_file(scratch / "model.safetensors").items()}
    stored = dict(decoded)
    for name, tensor in decoded.items():
        module = name.removesuffix(".weight")
        if tensor.ndim != 2 or not (quantise is mlx or (".0." in name and not module.endswith(".gate"))):
            continue
        del stored[name]
        # As GPTQModel saves them: GPT-2's matrices as linear layers, and Phi-3's gate and up apart.
        pieces = [module.replace("gate_up", half) for half in ("gate", "up")] if "gate_up" in name else [module]
        rows, depth = tensor.T.shape if model is TRANSPOSED else tensor.shape
        weights = []
        for piece in pieces:
            parts, weight = quantise(piece, rows // len(pieces), depth)
            stored |= {f"{piece}.{part}": value for part, value in parts.items()}
            weights.append(weight)
            if model is FUSED:  # AutoGPTQ gave every module a bias.
                stored[f"{piece}.bias"] = torch.zeros(len(weight)).half()
        decoded[name] = torch.cat(weights).T if model is TRANSPOSED else torch.cat(weights)
    if quantise is mlx and model is EXPERTS:
        stack_experts(stored)

    save_file({k: v.float().contiguous() for k, v in decoded.items()}, scratch / "model.safetensors", {"format": "pt"})
    reference = hf.AutoModelForCausalLM.from_pretrained(scratch, dtype=torch.float32)
    logits = reference(torch.arange(40)[None]).logits
    folder.mkdir(parents=True, exist_ok=True)
    logits.numpy().astype("<f4").tofile(folder / "logits.f32")
    save_file(stored, folder / "model.safetensors")
    config = json.loads((scratch / "config.json").read_text())
    config["quantization" if quantise is mlx else "quantization_config"] = settings
    (folder / "config.json").write_text(json.dumps(config) + "\n")


def write_blocks():
    """Two rows of 512 weights. Bytes are random, but for those that would make a scale tiny or not finite."""
    tensors, random = {}, np.random.default_rng(0)
    for name in "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4".split():
        kind = gguf.GGMLQuantizationType[name]
        columns, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = []
        while len(blocks) < 1024 // columns:
            block = random.integers(0, 256, size, dtype=np.uint8)
            with np.errstate(all="ignore"):
                if 1e-4 < abs(gguf.dequantize(block, kind)).max() < 1e4:
                    blocks.append(block)
        rows = np.concatenate(blocks).reshape(2, -1)
        tensors |= {name: torch.tensor(rows), f"{name} values": torch.tensor(gguf.dequantize(rows, kind))}
    save_file(tensors, OUTPUT / "ggml.safetensors")


@torch.no_grad()
def main():
    for name, sample in SAMPLES.items():
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            write_sample(OUTPUT / name, *sample, Path(scratch))
    write_blocks()


if __name__ == "__main__":
    main()
