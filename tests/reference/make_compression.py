"""Has DeepSpeed's compression library train tiny models, and writes what comes of it to tests/data/train.

Usage: make_compression.py [CLI]     (needs deepspeed 0.19, torch, transformers 5, numpy and xxhash)

The models are so small that no value comes within float32's noise of the middle between two steps of a grid, and no
ratio of l1 pruning falls between equal magnitudes, which PyTorch sorts in any order. Either would fork a run.

Given CLI, it instead has that program run the first steps of the last case, for a sample of its format in saves/.
Never replace an older one.
"""

import copy
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

os.environ |= {"DS_ACCELERATOR": "cpu", "TORCHDYNAMO_DISABLE": "1", "OMP_NUM_THREADS": "1"}

import numpy as np
import torch
import transformers as hf
import xxhash
from deepspeed.compression import compression_scheduler, init_compression, redundancy_clean
from deepspeed.compression.config import get_compression_config
from deepspeed.compression.helper import convert_conv1d_to_linear
from deepspeed.runtime.quantize import Quantizer
from make_models import scramble, weights
from make_training import OUTPUT, write
from safetensors.torch import save_file

Json = dict[str, Any]
STEPS, BATCH, RATE, DECAY = 6, 3, 0.02, 0.1
EPSILON = 1e-4  # A smaller one lets Adam amplify the noise in gradients that are nearly zero.
ROWS = torch.randint(11, (STEPS * BATCH, 7), generator=torch.Generator().manual_seed(0))
LLAMA = {"model_type": "llama", "vocab_size": 11, "hidden_size": 8, "intermediate_size": 18, "num_hidden_layers": 3}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "mlp_bias": True}
GPT2 = {"model_type": "gpt2", "vocab_size": 11, "n_embd": 8, "n_inner": 18, "n_head": 2, "n_layer": 1, "n_positions": 8}
GPT2 |= {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
MODELS = {"llama": LLAMA, "gpt2": GPT2, "gpt2-13": GPT2 | {"vocab_size": 13}}
SCORES = {"sparse_mask_scores": "sparse_scores", "row_mask_scores": "row_scores", "head_pruning_scores": "head_scores"}


def technique(name: str, modules: list[str], params: Json, related: Any = None, **shared: Any) -> Json:
    group = {"params": params, "modules": modules} | ({"related_modules": related} if related else {})
    return {
        name: {"shared_parameters": {"enabled": True, "schedule_offset": 0} | shared, "different_groups": {"g": group}}
    }


def rounding(modules: list[str], bits: int, start: int = 0, period: int = 0, **shared: Any) -> Json:
    """With `start`, the bits fall on a schedule."""
    params = {"start_bits": start or bits, "target_bits": bits, "quantization_period": period}
    return technique("weight_quantization", modules, params, quantize_weight_in_forward=not start, **shared)


def inputs(bits: int, kind: str, calibration: str, **shared: Any) -> Json:
    shared |= {"quantization_type": kind, "range_calibration": calibration}
    modules = ["1.mlp", "2.self_attn.[qo]"] if bits == 4 else ["0.self_attn.o"]
    return technique("activation_quantization", modules, {"bits": bits}, **shared)


def pruning(unit: str, modules: list[str], ratio: float, method: str, related: Any = None, **shared: Any) -> Json:
    return technique(f"{unit}_pruning", modules, {"dense_ratio": ratio}, related, method=method, **shared)


def layers(*kept: int) -> Json:
    own = {"keep_number_layer": len(kept), "module_name_prefix": "model.layers", "teacher_layer": kept}
    others = ["model.embed_tokens", "model.norm", "lm_head"]
    return {"layer_reduction": {"enabled": True, "other_module_name": others} | own}


SOME = ["embed_tokens", r"1\.self_attn.(k|o)_proj"]
CASES: dict[str, Json] = {
    "symmetric": {"section": rounding(SOME, 8)},
    "symmetric in groups": {"section": rounding(SOME, 3, quantize_groups=4, schedule_offset=2)},
    "asymmetric": {"section": rounding(SOME, 4, quantization_type="asymmetric", quantize_groups=2)},
    "ternary": {"section": rounding(SOME, 2, quantize_groups=2)},
    "binary": {"section": rounding(SOME, 1, quantize_groups=4)},
    "falling bits": {"section": rounding(SOME, 1, start=4, period=1, quantize_groups=2)},
    "falling bits after an offset": {
        "section": rounding(SOME, 3, start=5, period=2, schedule_offset=1, quantization_type="asymmetric")
    },
    "falling bits without a period": {"section": rounding(SOME, 3, start=7)},
    "dynamic symmetric inputs": {"section": inputs(8, "symmetric", "dynamic")},
    "dynamic asymmetric inputs": {"section": inputs(4, "asymmetric", "dynamic", schedule_offset=2)},
    "static symmetric inputs": {"section": inputs(4, "symmetric", "static", schedule_offset=1)},
    "static asymmetric inputs": {"section": inputs(8, "asymmetric", "static")},
    "sparse l1": {"section": pruning("sparse", ["1.mlp.down"], 0.3, "l1", schedule_offset=2)},
    "sparse topk": {"section": pruning("sparse", ["1.mlp.down"], 0.3, "topk")},
    "row l1": {"section": pruning("row", ["up_proj"], 0.4, "l1", schedule_offset=1), "width": 8},
    "row topk": {"section": pruning("row", ["gate_proj"], 0.5, "topk", schedule_offset=2), "width": 9},
    "head topk": {"section": pruning("head", ["[01].self_attn.o_proj"], 0.5, "topk", num_heads=4)},
    "layers": {"section": layers(2, 0)},
    "transposed": {
        "model": "gpt2",
        "section": rounding(["wpe", "c_fc"], 4, quantize_groups=3)
        | pruning("sparse", ["mlp.c_proj"], 0.6, "l1")
        | pruning("row", ["c_fc"], 0.5, "topk", [["mlp.c_proj"]])
        | pruning("head", ["attn.c_proj"], 0.5, "topk", num_heads=2),
        "width": 9,
    },
    "a teacher alone": {"section": {}, "teacher": {"model": "gpt2", "weight": 1, "temperature": 1}},
    "a teacher with more ids": {"section": {}, "teacher": {"model": "gpt2-13", "weight": 0.5, "temperature": 0.5}},
    "a teacher with fewer ids": {
        "model": "gpt2-13",
        "section": {},
        "teacher": {"model": "llama", "weight": 0.3, "temperature": 3},
    },
    "all together": {
        "section": layers(1)
        | rounding(["up_proj", "o_proj"], 4, start=6, period=2, quantize_groups=2)
        | technique("activation_quantization", ["down_proj"], {"bits": 4}, range_calibration="static")
        | pruning("sparse", ["up_proj", "o_proj"], 0.75, "l1", schedule_offset=1)
        | pruning("row", ["up_proj"], 0.7, "topk", schedule_offset=2)
        | pruning("head", ["o_proj"], 0.7, "topk", num_heads=4, schedule_offset=4),
        "teacher": {"model": "llama", "weight": 0.7, "temperature": 2},
        "width": 13,
        "epsilon": 1e-8,  # As on the command line.
    },
}


def build(config: Json) -> Any:
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(**config, bos_token_id=1, eos_token_id=2))
    for name, (spread, shape) in recipes(model).items():
        model.get_parameter(name).data = weights(0, name, spread, shape).clone()
    return model


def recipes(model: Any) -> Json:
    return {name: [1.5 if p.ndim == 1 and "bias" not in name else 0.6, p.shape] for name, p in model.named_parameters()}


def random_bits(key: Any, counter: Any) -> Any:
    return scramble(scramble(key) + (counter + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))


def first_scores(name: str, rows: int, columns: int) -> torch.Tensor:
    """DeepSpeed draws them from the same distribution. These are the draws of starting_values.hpp for seed 0."""
    key = random_bits(np.array([[xxhash.xxh64_intdigest(name.encode())]], np.uint64), np.zeros(1, np.uint64))
    bits = random_bits(random_bits(key, np.arange(rows, dtype=np.uint64)[:, None]), np.arange(columns, dtype=np.uint64))
    return torch.from_numpy(((bits >> np.uint64(11)) * 2.0**-52 - 1) / math.sqrt(columns)).float()


class Run:
    """Calls the scheduler and the quantizer in the order of DeepSpeed's engine, which has the latter only in fp16."""

    def __init__(self, case: Json, rate: float) -> None:
        self.case, self.config = case, {"compression_training": copy.deepcopy(case["section"])}
        own = MODELS[case.get("model", "llama")]
        depth = case["section"].get("layer_reduction", {}).get("keep_number_layer")
        model = build(own | ({"num_hidden_layers": depth} if depth else {}))
        tied = model.config.tie_word_embeddings
        self.model = init_compression(convert_conv1d_to_linear(model, hf.pytorch_utils.Conv1D), self.config, build(own))
        if tied:
            model.lm_head.weight = model.get_input_embeddings().weight
        for name, parameter in model.named_parameters():
            module, _, role = name.partition(".")[2].rpartition(".")
            if role in SCORES:
                parameter.data = first_scores(f"{module}.weight:{SCORES[role]}", *parameter.shape)

        parsed = get_compression_config(self.config)
        parsed["sparse_pruning"]["shared_parameters"]["schedule_offset_end"] = STEPS  # Its parser leaves this out.
        self.scheduler = compression_scheduler(model, parsed)
        shared = parsed["weight_quantization"]["shared_parameters"]
        self.quantizer = None
        if shared["enabled"] and not shared["quantize_weight_in_forward"]:
            self.quantizer = Quantizer(shared["quantize_groups"], False, 0, shared["quantization_type"], "nearest")
        self.parameters = list(model.parameters())
        self.masters = [parameter.detach().clone() for parameter in self.parameters]
        groups = [{"params": [m for m in self.masters if m.ndim == n], "weight_decay": DECAY * (n - 1)} for n in (1, 2)]
        self.optimizer = torch.optim.AdamW(groups, lr=rate, eps=case.get("epsilon", EPSILON))
        self.scheduler.step(step_zero_check=True)
        self.publish()
        self.steps = [self.step(batch) for batch in ROWS.split(BATCH)]

    def publish(self) -> None:
        for master, parameter in zip(self.masters, self.parameters, strict=True):
            parameter.data = master.clone()
        if self.quantizer and self.scheduler.weight_quantization_enabled:
            self.quantizer.quantize([self.parameters], False, False)

    def step(self, batch: torch.Tensor) -> list[torch.Tensor]:
        """The loss, the distillation loss and the gradient's norm."""
        logits = self.model(batch[:, :-1], use_cache=False).logits.flatten(0, 1)
        total = loss = torch.nn.functional.cross_entropy(logits, batch[:, 1:].flatten())
        distance = torch.zeros(())
        if teacher := self.case.get("teacher"):
            heat, weight = teacher["temperature"], teacher["weight"]
            wanted = build(MODELS[teacher["model"]])(batch[:, :-1]).logits.flatten(0, 1).detach()[:, : logits.shape[1]]
            own = (logits / heat).log_softmax(1)[:, : wanted.shape[1]]
            distance = heat**2 * torch.nn.functional.kl_div(own, (wanted / heat).softmax(1), reduction="batchmean")
            total = (1 - weight) * loss + weight * distance
        gradients = torch.autograd.grad(total, self.parameters, materialize_grads=True)  # Zeros, as under ZeRO.
        for master, gradient in zip(self.masters, gradients, strict=True):
            master.grad = gradient
        self.optimizer.step()
        self.publish()
        self.scheduler.step()
        return [loss, distance, torch.nn.utils.get_total_norm(gradients)]

    def cleaned(self, narrowed: bool) -> Any:
        """The model with its compression made permanent, and without the rounding of activations."""
        config = copy.deepcopy(self.config)
        if not narrowed:
            config["compression_training"]["row_pruning"]["different_groups"].get("g", {}).pop("related_modules", None)
        model = redundancy_clean(self.model, config)
        for module in model.modules():
            module.activation_quantization_enabled = False
        return model


def changed_tensors(case: Json) -> Json:
    """What compression makes of the first weights, at the end of its schedule, in the layouts of the checkpoint."""
    if list(case["section"]) in ([], ["layer_reduction"]):
        return {}
    plain = Run(case | {"section": {k: v for k, v in case["section"].items() if k == "layer_reduction"}}, 0).model
    tensors = {}
    for name, tensor in Run(case, 0).cleaned(narrowed=False).named_parameters():
        if not torch.equal(tensor, plain.get_parameter(name)):
            stored = tensor.T if ".c_" in name and tensor.ndim == 2 else tensor
            tensors[name] = " ".join(np.format_float_positional(x, trim="-") for x in stored.detach().numpy().ravel())
    return tensors


def record(name: str, case: Json) -> Json:
    run = Run(case, RATE)
    logits = run.cleaned(narrowed=True)(ROWS[:1], use_cache=False).logits[0, -1]
    results = {"steps": run.steps, "logits": logits.tolist(), "tensors": changed_tensors(case)}
    return {"name": name, "model": "llama", "epsilon": EPSILON} | case | results


def own_save(cli: str) -> None:
    case = CASES["all together"]
    with tempfile.TemporaryDirectory() as scratch:
        folder, data, section = (Path(scratch) / name for name in ("model", "rows.jsonl", "compress.json"))
        folder.mkdir()
        save_file(build(LLAMA).state_dict(), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(LLAMA))
        data.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in ROWS.tolist()))
        section.write_text(json.dumps(case["section"]))
        flags = f"--steps 3 --batch {BATCH} --lr {RATE} --weight-decay {DECAY} --clip 0 --no-shuffle"
        flags += " --dtype f32 --teacher-weight {weight} --teacher-temperature {temperature}".format(**case["teacher"])
        paths = ["--model", folder, "--teacher", folder, "--data", data, "--compress", section]
        output = OUTPUT / "saves" / "version2-compression"
        subprocess.run([cli, "train", *paths, "--output", output, *flags.split()], check=True)


def main() -> None:
    if len(sys.argv) > 1:
        own_save(sys.argv[1])
        return
    models = {name: {"config": config, "tensors": recipes(build(config))} for name, config in MODELS.items()}
    write("compression.json", [{"rows": ROWS.tolist(), "models": models}, *map(record, CASES, CASES.values())])


if __name__ == "__main__":
    main()
