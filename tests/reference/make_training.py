#!/usr/bin/env python3
"""Write what PyTorch and NumPy give for training, to tests/data/train.

Usage: make_training.py [--authors FOLDER] [NAME ...]     (needs torch, transformers 5 and numpy)

With names, it only adds or replaces those samples' records in gradients.json. Yuan's need FOLDER, as in make_models.py.

The models are the samples of make_models.py. Inputs that are not stored are a function of a seed and a name, here and
in tests/support/samples.hpp.
"""

import argparse
import json
import math
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mixture_samples
import model_samples
import numpy as np
import seq2seq_samples
import torch
import transformers as hf
from make_models import OUTPUT as MODELS
from make_models import SAMPLES, from_authors, from_transformers, stored_in, weights
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

OUTPUT = MODELS.parent / "train"
Rows = list[list[int]]
SHORT_ROWS = [[5, 0, 7, 0, 5, 9], [8, 3]]  # 0 pads.
SHORT_TARGETS = [[4, 0, 6], [7]]


def load(name: str, authors: Path | None = None) -> tuple[Any, dict[str, Any]]:
    record = json.loads((MODELS / f"{name}.json").read_text())
    tensors = {key: weights(record["seed"], key, *recipe) for key, recipe in record["tensors"].items()}
    sample = SAMPLES[name]
    with torch.no_grad():
        if sample.authors:
            model = from_authors(sample, lambda _stored: tensors, authors)
        else:
            model = from_transformers(sample, lambda _stored: tensors)
    if sample.patch:
        sample.patch(model)
    return model.eval(), record


def losses_of(model: Any, rows: Rows, routed: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """The means over all predicted tokens of the loss, and of their sequence's balance loss."""
    prediction, balance = torch.zeros(()), torch.zeros(())
    for ids in (torch.tensor([row]) for row in rows if len(row) > 1):
        output = model(ids, use_cache=False, **({"output_router_logits": True} if routed else {}))
        prediction = prediction + torch.nn.functional.cross_entropy(output.logits[0, :-1], ids[0, 1:], reduction="sum")
        if routed:
            routes = tuple(logits[:-1] for logits in output.router_logits)
            each = load_balancing_loss_func(routes, routes[0].shape[1], model.config.num_experts_per_tok)
            balance = balance + each * (ids.shape[1] - 1)
    tokens = sum(len(row) - 1 for row in rows)
    return prediction / tokens, balance / tokens


def loss_of_pairs(model: Any, sources: Rows, targets: Rows) -> torch.Tensor:
    """The mean over all target tokens. Nothing is masked as padding."""
    total = torch.zeros(())
    for source, target in zip(sources, targets, strict=True):
        shifted = torch.tensor([[model.config.decoder_start_token_id, *target[:-1]]])
        logits = model(torch.tensor([source]), decoder_input_ids=shifted, use_cache=False).logits[0]
        total = total + torch.nn.functional.cross_entropy(logits, torch.tensor(target), reduction="sum")
    return total / sum(map(len, targets))


def stored_gradients(model: Any, name: str) -> dict[str, torch.Tensor]:
    """Under the checkpoint's own names and layouts, which saving restores."""
    if SAMPLES[name].authors:
        return {key: parameter.grad for key, parameter in model.named_parameters()}
    for key, parameter in model.named_parameters():
        if is_text(key) and parameter.requires_grad:
            parameter.data = parameter.grad
    for buffer in model.buffers():
        buffer.zero_()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return {key: value for key, value in stored_in(Path(folder), SAMPLES[name]).items() if is_text(key)}


def is_text(tensor: str) -> bool:
    return not re.search(r"(vision_tower|vision_model|visual|multi_modal_projector)\.", tensor)


def one_by_one(stored: dict[str, torch.Tensor], config: Any) -> dict[str, torch.Tensor]:
    """Stacked experts as a training checkpoint has them: each by itself, [out, in]."""
    tensors = {}
    for key, stack in stored.items():
        found = re.fullmatch(r"(.*experts)\.(gate_up|down)_proj(_bias)?", key)
        if not found:
            tensors[key] = stack
            continue
        layer, role, bias = found.groups()
        by_input = not bias and stack.shape[2 if role == "down" else 1] == config.hidden_size
        for index, own in enumerate(stack.mT if by_input else stack):
            halves = (own[::2], own[1::2]) if config.model_type == "gpt_oss" else own.chunk(2)
            parts = {"down": own} if role == "down" else dict(zip(("gate", "up"), halves, strict=True))
            tensors |= {f"{layer}.{index}.{part}_proj.{'bias' if bias else 'weight'}": v for part, v in parts.items()}
    return tensors


def gradients(name: str, router_loss: float = 0, authors: Path | None = None) -> dict[str, Any]:
    """For each tensor, in the order of their names: its gradient's norm, and two products with random tensors."""
    model, record = load(name, authors)
    if record["source"]:
        loss = loss_of_pairs(model, [record["source"], *SHORT_ROWS], [record["ids"][1:], *SHORT_TARGETS])
        balance = torch.zeros(())
    else:
        loss, balance = losses_of(model, [record["ids"], *SHORT_ROWS], router_loss > 0)
    (loss + router_loss * balance).backward()
    stored = stored_gradients(model, name)
    assert set(stored) == set(filter(is_text, record["tensors"]))
    stored = one_by_one(stored, model.config.get_text_config())
    summaries = [
        [gradient.norm(), *((gradient.double() * weights(seed, key, 1, gradient.shape)).sum() for seed in (1, 2))]
        for key, gradient in sorted(stored.items())
    ]
    return {"sample": name, "router_weight": router_loss, "loss": loss, "router_loss": balance, "tensors": summaries}


def run(name: str, dtype: str, router_loss: float = 0) -> dict[str, Any]:
    """Eight steps of five sequences, with warm-up, cosine, clipping and decay."""
    model, _ = load(name)
    random = np.random.default_rng(0)
    rows = [random.integers(0, 30, length).tolist() for length in random.integers(1, 20, 25)]
    parameters = list(model.parameters())
    masters = [parameter.detach().clone() for parameter in parameters]
    groups = [
        {"params": [m for m in masters if (m.ndim > 1) == decays], "weight_decay": 0.5 * decays} for decays in (0, 1)
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.004)
    schedule = hf.get_cosine_schedule_with_warmup(optimizer, 2, 8)
    steps = []
    for step in range(8):
        model.zero_grad()
        loss, balance = losses_of(model, rows[step % 5 * 5 :][:5], router_loss > 0)
        (loss + router_loss * balance).backward()
        for master, parameter in zip(masters, parameters, strict=True):
            master.grad = parameter.grad
        steps.append([loss, torch.nn.utils.clip_grad_norm_(masters, 3.0), schedule.get_last_lr()[0]])
        optimizer.step()
        schedule.step()
        for master, parameter in zip(masters, parameters, strict=True):
            parameter.data.copy_(master.bfloat16() if dtype == "bf16" else master)
    return {"sample": name, "dtype": dtype, "router_weight": router_loss, "rows": rows, "steps": steps}


COUNT, STEPS, RATE, DECAY = 53, 12, 0.05, 0.1


def local_gradient(parameters: Any, step: int, rank: int) -> Any:
    """A noisy bowl. Every seventh element never gets a gradient, and each one after it only a faint one."""
    gradient = parameters + weights(step, f"rank {rank}", 1, (COUNT,)).numpy()
    gradient[0::7] = 0
    gradient[1::7] *= 2.0**-10
    return gradient


def adamw(ranks: int) -> Iterator[Any]:
    parameters = weights(0, "start", 1, (COUNT,)).clone()
    optimizer = torch.optim.AdamW([parameters], lr=RATE, weight_decay=DECAY)
    for step in range(STEPS):
        parameters.grad = torch.from_numpy(
            sum(local_gradient(parameters.numpy(), step, r) for r in range(ranks)) / ranks
        )
        optimizer.step()
        yield parameters.tolist()


def compressed(values: Any) -> Any:
    """Each row as its root mean square times its signs."""
    return np.sqrt(np.mean(values**2, axis=1, keepdims=True)) * np.where(values < 0, -1, 1)


def onebit_adam(ranks: int, freeze_step: int, corrected: bool, limit: float) -> Iterator[Any]:
    """With the scales, padding and mask of DeepSpeed, in float64."""
    p, m, v = weights(0, "start", 1, (COUNT,)).double().numpy(), np.zeros(COUNT), np.zeros(COUNT)
    padded = COUNT + -COUNT % (ranks * math.lcm(ranks, 8))
    worker_error, server_error = np.zeros((ranks, padded)), np.zeros((ranks, padded // ranks))
    for step in range(1, STEPS + 1):
        g = np.stack([local_gradient(p, step - 1, rank) for rank in range(ranks)])
        if step <= freeze_step:
            m, v = 0.9 * m + 0.1 * g.mean(0), 0.999 * v + 0.001 * g.mean(0) ** 2
        elif ranks == 1:
            m = 0.9 * m + 0.1 * g[0]
        else:
            wanted = np.pad(0.9 * m + 0.1 * g, ((0, 0), (0, padded - COUNT))) + worker_error
            worker_error = wanted - compressed(wanted)
            served = compressed(wanted).mean(0).reshape(ranks, -1) + server_error
            server_error = served - compressed(served)
            m = compressed(served).ravel()[:COUNT] * (v > 0)
        seen = (1 - 0.9**step, 1 - 0.999 ** min(step, freeze_step)) if corrected else (1, 1)
        direction = m / seen[0] / (np.sqrt(v / seen[1]) + 1e-8)
        p = p - RATE * ((np.clip(direction, -limit, limit) if step > freeze_step else direction) + DECAY * p)
        yield p.tolist()


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    if isinstance(value, torch.Tensor):
        return rounded(value.item())
    return float(f"{value:.7g}") if isinstance(value, float) else value


def write(name: str, records: list[dict[str, Any]]) -> None:
    lines = (json.dumps(rounded(record), separators=(",", ":")) for record in records)
    (OUTPUT / name).write_text("[" + ",\n".join(lines) + "]\n")


def write_gradients(cases: list[tuple[str, float]], authors: Path | None) -> None:
    """Other records stay as they are."""
    file = OUTPUT / "gradients.json"
    records = {(r["sample"], r["router_weight"]): r for r in (json.loads(file.read_text()) if file.exists() else [])}
    for name, router_loss in cases:
        if SAMPLES[name].authors and not authors:
            print(f"{name}: skipped, for it needs --authors")
        else:
            records[name, router_loss] = gradients(name, router_loss, authors)
    write(file.name, list(records.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--authors", type=Path)
    arguments = parser.parse_args()
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    OUTPUT.mkdir(exist_ok=True)
    if arguments.names:
        write_gradients([(name, 0) for name in arguments.names], arguments.authors)
        return
    names = [name for name, sample in model_samples.SAMPLES.items() if not sample.authors]
    names += ["yuan", "yuan-no-mask", *mixture_samples.TRAINED, *seq2seq_samples.TRAINED]
    write_gradients([(name, 0) for name in names] + [("mixtral", 0.5), ("qwen3-moe", 0.5)], arguments.authors)
    write("runs.json", [run("rope-llama3", "f32"), run("gpt2", "bf16"), run("qwen2-moe", "f32", 0.1)])
    write("adamw.json", [{"ranks": ranks, "steps": list(adamw(ranks))} for ranks in (1, 3)])
    cases = [
        {"ranks": ranks, "freeze_step": 4, "corrected": corrected, "limit": limit}
        for ranks, corrected, limit in [(1, True, 3), (2, True, 3), (3, True, 3), (5, True, 3), (3, False, 1e30)]
    ]
    write("onebit-adam.json", [case | {"steps": list(onebit_adam(**case))} for case in cases])


if __name__ == "__main__":
    main()
