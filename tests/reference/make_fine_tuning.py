#!/usr/bin/env python3
"""Write what PEFT and transformers give for fine-tuning, to tests/data/train: lora.json, heads.json and masks.json.

Usage: make_fine_tuning.py     (needs torch, transformers 5, peft and numpy)
"""

import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers as hf
from make_adapters import SEED, spread_of
from make_encoders import OUTPUT as ENCODERS
from make_models import weights
from make_training import load, write
from safetensors.torch import load_file, save_file
from transformers.utils.chat_template_utils import render_jinja_template

IGNORED, STEPS, BATCH = -100, 20, 4
ALL = dict(target_modules="all-linear")
ADAPTERS = {
    "llama": ALL | dict(use_rslora=True, rank_pattern={"down_proj": 19}, alpha_pattern={"q_proj": 1.5}),
    "gpt2": ALL,
    "phi3": ALL,
    "gpt-neox-20b": ALL,
    "qwen2-moe": dict(target_modules=["q_proj", "v_proj"]),
    "flan-t5": ALL,
    "../encoders/bert-text": dict(target_modules=["query", "value"], task_type="SEQ_CLS"),
}
HEADS = ["bert-text", "bert-token", "ernie", "xlm-roberta", "distilbert", "electra", "albert", "roformer", "modernbert"]
PROBLEMS = ["regression", "multi_label_classification"]


def load_encoder(name: str, **changes: Any) -> tuple[Any, dict[str, Any]]:
    record = json.loads((ENCODERS / f"{name}.json").read_text())
    with tempfile.TemporaryDirectory() as folder:
        tensors = {key: weights(record["seed"], key, *recipe) for key, recipe in record["tensors"].items()}
        save_file(tensors, Path(folder, "model.safetensors"), metadata={"format": "pt"})
        Path(folder, "config.json").write_text(json.dumps(record["config"] | changes))
        model = getattr(hf, record["config"]["architectures"][0]).from_pretrained(folder, attn_implementation="eager")
    for key, parameter in model.named_parameters():
        parameter.requires_grad_("embed_positions" not in key)  # RoFormer freezes these, but loading thaws them.
    return model.float().eval(), record


def mean_loss(model: Any, data: dict[str, list[Any]], rows: range) -> torch.Tensor:
    """transformers' own loss for each row by itself, weighed by the row's predictions."""
    total, count = torch.zeros(()), 0
    for row in rows:
        own = {key: torch.tensor([column[row]]) for key, column in data.items() if column}
        inputs = {"input_ids": own.get("sources", own["rows"]), "labels": own.get("scores", own.get("labels"))}
        inputs |= {"token_type_ids": own["type_ids"]} if "type_ids" in own else {}
        shifts = "ForCausalLM" in model.config.architectures[0] or "LMHead" in model.config.architectures[0]
        predictions = 1 if "scores" in own else int((own["labels"][0, int(shifts) :] != IGNORED).sum())
        total, count = total + model(**inputs).loss * predictions, count + predictions
    return total / count


def examples(record: dict[str, Any], count: int) -> dict[str, list[Any]]:
    random = np.random.default_rng(0)
    rows = [random.integers(3, 23, length).tolist() for length in random.integers(3, 19, count)]
    architecture = record["config"].get("architectures", [""])[0]
    data: dict[str, list[Any]] = {"rows": rows, "sources": [], "type_ids": [], "scores": []}
    if record.get("type_ids"):
        data["type_ids"] = [[int(place > 1) for place in range(len(row))] for row in rows]
    if record["source"]:
        return data | {"labels": rows, "sources": rows[::-1]}
    if architecture.endswith("SequenceClassification"):
        return data | {"labels": [[row[0] % 3] for row in rows]}
    classes = 3 if architecture.endswith("TokenClassification") else 23
    turns = [[place % 6 >= 2 for place in range(len(row))] for row in rows]
    pairs = zip(rows, turns, strict=True)
    return data | {"labels": [[i % classes if on else IGNORED for i, on in zip(*pair, strict=True)] for pair in pairs]}


def descend(model: Any, data: dict[str, list[Any]], steps: int) -> dict[str, Any]:
    """The last four rows are held out."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=0.002, weight_decay=0)
    learnt = len(data["rows"]) - BATCH
    held_out = range(learnt, learnt + BATCH)
    result = data | {"steps": [], "before": mean_loss(model, data, held_out)}
    for step in range(steps):
        optimizer.zero_grad()
        loss = mean_loss(model, data, range(step * BATCH % learnt, learnt)[:BATCH])
        loss.backward()
        result["steps"].append([loss, torch.nn.utils.clip_grad_norm_(parameters, 1.0)])
        optimizer.step()
    return result | {"after": mean_loss(model, data, held_out)}


def lora(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    def base() -> tuple[Any, dict[str, Any]]:
        model, record = load_encoder(Path(name).name) if "/" in name else load(name)
        model.name_or_path, model.config.architectures = "", [type(model).__name__]
        return model, record

    model, record = base()
    with tempfile.TemporaryDirectory() as folder:
        peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **arguments)).save_pretrained(folder)
        file = Path(folder, "adapter_model.safetensors")
        recipes = {key: [spread_of(key, tensor.shape), list(tensor.shape)] for key, tensor in load_file(file).items()}
        save_file({key: weights(SEED, key, *recipe) for key, recipe in recipes.items()}, file)
        config = json.loads(Path(folder, "adapter_config.json").read_text())
        model = peft.PeftModel.from_pretrained(base()[0], folder, is_trainable=True).eval()
    config = {key: value for key, value in config.items() if value} | {"target_modules": arguments["target_modules"]}
    return {"sample": name, "config": config, "tensors": recipes} | descend(model, examples(record, 16), STEPS)


def head(name: str, problem: str | None = None) -> dict[str, Any]:
    changes = {"problem_type": problem} if problem else {}
    model, record = load_encoder(name, **changes)
    data = examples(record, 12)
    if problem:
        data |= {"labels": [], "scores": [[token % 5 / 4 for token in row[:3]] for row in data["rows"]]}
    return {"sample": f"../encoders/{name}", "config": changes} | descend(model, data, 4)


# Like the published ones, but for a tokenizer of bytes.
ON, OFF = "{% generation %}", "{% endgeneration %}"
EACH, PROMPT = "{% for m in messages %}", "{% endfor %}{% if add_generation_prompt %}"
CALLS = "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}{% endfor %}"
ANSWER = "{% if m.role == 'assistant' %}"
TEMPLATES = [
    f"{EACH}<{{{{ m.role }}}}>:{ANSWER}{ON}{{{{ m.content }}}}{CALLS}<end>;{OFF}"
    f"{{% else %}}{{{{ m.content }}}}<end>;{{% endif %}}{PROMPT}<assistant>:{{% endif %}}",
    # The assistant has no header, and its text is trimmed.
    f"{EACH}{ANSWER}{ON} {{{{ m.content | trim }}}}{CALLS}</s>{OFF}"
    f"{{% else %}}[INST] {{{{ m.content }}}} [/INST]{{% endif %}}{{% endfor %}}",
    # Only the last turn keeps its reasoning.
    f"{EACH}<{{{{ m.role }}}}>:{ANSWER}{ON}{{{{ m.content if loop.last else m.content.split('</think>')[-1] }}}}{CALLS}"
    f"<end>{OFF}{{% else %}}{{{{ m.content }}}}<end>{{% endif %}}{PROMPT}<assistant>:{{% endif %}}",
]
CALL = [{"type": "function", "function": {"name": "now", "arguments": {"zone": "UTC", "at": 1}}}]
CONVERSATIONS = [
    [("user", "Hi"), ("assistant", "Hi")],
    [("system", "Be brief."), ("user", "é?"), ("assistant", " é, <end> 中 "), ("user", "Again"), ("assistant", "é")],
    [("user", "Why?"), ("assistant", "<think>Hm</think>So."), ("user", "So?"), ("assistant", "<think>Ah</think>No.")],
    [("user", "Time?"), ("assistant", "", CALL), ("tool", "12"), ("assistant", "Noon."), ("user", "Thanks")],
]


def masks(template: str) -> dict[str, Any]:
    keys = ("role", "content", "tool_calls")
    conversations = [[dict(zip(keys, turn, strict=False)) for turn in turns] for turns in CONVERSATIONS]
    texts, spans = render_jinja_template(conversations, chat_template=template, return_assistant_tokens_mask=True)
    learnt = [[text[first:last] for first, last in own] for text, own in zip(texts, spans, strict=True)]
    return {"template": template, "conversations": conversations, "learnt": learnt}


def main() -> None:
    warnings.simplefilter("ignore")
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    write("masks.json", [masks(template) for template in TEMPLATES])
    write("heads.json", [head(name) for name in HEADS] + [head("bert-text", problem) for problem in PROBLEMS])
    write("lora.json", [lora(name, arguments) for name, arguments in ADAPTERS.items()])


if __name__ == "__main__":
    main()
