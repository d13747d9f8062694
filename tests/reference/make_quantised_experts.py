"""Write the samples in tests/data/quantised whose experts are stacked, in the form of make_quantised.py.

Usage: make_quantised_experts.py    (needs torch and transformers 5, which decodes MXFP4)
"""

import json
from pathlib import Path

import torch
import transformers as hf
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

OUTPUT = Path(__file__).resolve().parents[1] / "data" / "quantised"
SIZES = dict(vocab_size=40, hidden_size=64, num_attention_heads=2, num_key_value_heads=2, num_hidden_layers=1)
SIZES |= dict(intermediate_size=96, num_experts_per_tok=2, initializer_range=0.12)
BLOCK = [32, 64]  # Not square, so that a transposed stack shows which way its scales run.


def mxfp4(name, tensor):
    if tensor.ndim != 3:
        return None
    experts, inputs, outputs = tensor.shape
    blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
    scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
    decoded = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return {f"{name}_blocks": blocks, f"{name}_scales": scales}, decoded


def block_fp8(name, tensor):
    if tensor.ndim == 1 or "proj" not in name:
        return None
    codes = (torch.randint(0, 127, tensor.shape) + 128 * torch.randint(0, 2, tensor.shape)).byte()
    *experts, rows, columns = tensor.shape
    scales = (torch.rand(*experts, -(-rows // BLOCK[0]), -(-columns // BLOCK[1])) + 0.5) / 850
    spread = scales.repeat_interleave(BLOCK[0], -2).repeat_interleave(BLOCK[1], -1)[..., :rows, :columns]
    weight = codes.view(torch.float8_e4m3fn)
    return {name: weight, f"{name}_scale_inv": scales}, weight.float() * spread


def block_fp8_by_input(name, tensor):
    """As Qwen3-VL's are published."""
    if tensor.ndim != 3:
        return block_fp8(name, tensor)
    parts, decoded = block_fp8(name, tensor.mT)
    return parts, decoded.mT


FP8 = dict(quant_method="fp8", weight_block_size=BLOCK)
# The last block of kv_a_proj_with_mqa's rows and of q_b_proj's columns is short, and heads share kv_b_proj's blocks.
LATENT = dict(kv_lora_rank=64, q_lora_rank=96, qk_nope_head_dim=16, qk_rope_head_dim=8, v_head_dim=32, n_group=1)
LATENT |= dict(topk_group=1, first_k_dense_replace=0, n_routed_experts=3, moe_intermediate_size=32)
SAMPLES = {
    "mxfp4-experts": (
        dict(model_type="gpt_oss", head_dim=16, num_local_experts=3),
        dict(quant_method="mxfp4"),
        mxfp4,
    ),
    "fp8-latent-experts": (dict(model_type="deepseek_v3", **LATENT), FP8, block_fp8),
    "fp8-turned-experts": (
        dict(model_type="qwen3_moe", num_experts=3, moe_intermediate_size=96),
        FP8,
        block_fp8_by_input,
    ),
}


@torch.no_grad()
def main():
    for sample, (keys, settings, quantise) in SAMPLES.items():
        torch.manual_seed(0)
        model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(**SIZES | keys)).eval()
        stored = {}
        for name, tensor in model.state_dict().items():
            plain = (torch.randn_like(tensor) / 8 if name.endswith("bias") else tensor).half()
            parts, decoded = quantise(name, tensor) or ({name: plain}, plain)
            stored |= parts
            tensor.copy_(decoded)
        folder = OUTPUT / sample
        folder.mkdir(exist_ok=True)
        model(torch.arange(40)[None]).logits.numpy().astype("<f4").tofile(folder / "logits.f32")
        save_file(stored, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(SIZES | keys | dict(quantization_config=settings)) + "\n")


if __name__ == "__main__":
    main()
