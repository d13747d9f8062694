"""Fine-tune a published model beside TRL and PEFT. `./run tuning` runs this; PROGRAM names the command line."""

import json
import os
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

import datasets
import numpy as np
import peft
import torch
import transformers as hf
import trl

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
datasets.disable_progress_bars()
hf.logging.disable_progress_bar()
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)


def program(*words):
    done = subprocess.run([os.environ["PROGRAM"], *map(str, words), "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def saved(rows):
    (FOLDER / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return FOLDER / "rows.jsonl"


def conversations(count):
    draws = random.Random(0)
    for index in range(count):
        messages = [{"role": "system", "content": "Add up."}] * (index % 3 > 0)
        for _ in range(1 + index % 2):
            a, b = draws.sample(range(200), 2)
            answer = draws.choice(["{}", "That is {}.", "\n{} €, café 中", " {} "]).format(a + b)
            messages += [{"role": "user", "content": f"{a} + {b}?"}, {"role": "assistant", "content": answer}]
        yield {"messages": messages}


def base():
    return hf.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


def prepared_by_trl(rows, **settings):
    config = trl.SFTConfig(FOLDER / "trl", use_cpu=True, bf16=False, report_to=[], **settings)
    trainer = trl.SFTTrainer(base(), config, train_dataset=datasets.Dataset.from_list(rows))
    batches = (trainer.data_collator([row]) for row in trainer.train_dataset)
    return [{"input_ids": b["input_ids"][0].tolist(), "labels": [-100, *b["labels"][0, 1:].tolist()]} for b in batches]


class Peers(unittest.TestCase):
    def test_masks_are_those_of_trl(self):
        chats = list(conversations(24))
        pairs = [{"prompt": row["messages"][:-1], "completion": row["messages"][-1:]} for row in chats]
        texts = [{key: turns[-1]["content"] for key, turns in row.items()} for row in pairs]
        for rows, settings in ((chats, {"assistant_only_loss": True}), (pairs, {}), (texts, {})):
            ours = program("train", "--model", MODEL, "--data", saved(rows), "--show-row", "all")
            self.assertEqual(ours, prepared_by_trl(rows, **settings))

    def test_twenty_steps_follow_peft_and_peft_loads_the_result(self):
        chats = list(conversations(60))
        rows = prepared_by_trl(chats, assistant_only_loss=True)
        torch.manual_seed(0)
        model = peft.get_peft_model(base(), peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
        model.save_pretrained(FOLDER / "start")
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-4)
        collate = hf.DataCollatorForSeq2Seq(hf.AutoTokenizer.from_pretrained(MODEL))
        losses = []
        for first in range(0, 60, 3):
            loss = model(**collate(rows[first : first + 3])).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())

        for ranks in (1, 2, 3):
            output = FOLDER / f"run{ranks}"
            flags = f"--dtype f32 --batch 3 --no-shuffle --dp {ranks} --zero {ranks}".split()
            files = ["--data", saved(chats), "--adapter", FOLDER / "start", "--output", output]
            steps = program("train", "--model", MODEL, *files, *flags)
            gap = max(abs(step["loss"] - loss) for step, loss in zip(steps, losses, strict=True))
            print(f"{ranks} ranks: the loss goes from {losses[0]:.3f} to {losses[-1]:.3f}, within {gap:.1e} of PEFT's")
            self.assertLess(gap, 1e-3)

        ids = rows[0]["input_ids"]
        with torch.no_grad():
            theirs = peft.AutoPeftModelForCausalLM.from_pretrained(output, dtype=torch.float32)(torch.tensor([ids]))
        flags = ["--dtype", "f32", "--ids", ",".join(map(str, ids)), "--output", FOLDER / "logits.npy"]
        subprocess.run([os.environ["PROGRAM"], "logits", "--model", MODEL, "--adapter", output, *flags], check=True)
        gap = np.abs(np.load(FOLDER / "logits.npy") - theirs.logits[0].numpy()).max()
        print(f"PEFT's logits with our adapter are within {gap:.1e} of ours")
        self.assertLess(gap, 1e-3)


if __name__ == "__main__":
    unittest.main()
