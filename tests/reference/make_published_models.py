#!/usr/bin/env python3
"""Write tests/data/models/published.json: token ids and greedy float32 continuations of published models.

Needs torch, transformers 5 and huggingface.co. An end token does not stop a continuation.
"""

import json
from pathlib import Path

import torch
import transformers as hf

NEW_TOKENS = 64
MODELS = {  # with a prompt that holds its special tokens
    "openai-community/gpt2": "The end.<|endoftext|>A shard is",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "<|im_start|>user\nWhat is a tensor?<|im_end|>\n<|im_start|>assistant\n",
    "google-t5/t5-small": "The <extra_id_0> walks in <extra_id_1> park</s> again",
    "google/flan-t5-small": "Fill in: the <extra_id_0> walks in the park.</s> Why?",
    "EleutherAI/pythia-70m": "The end.<|endoftext|>A shard<|padding|> is",
}
PROMPTS = [
    "translate English to French: The naïve café owner in São Paulo sold 1,234 crêpes, didn't he?",
    "東京は日本の首都です。北京 and 서울 are cities 🙂👩‍👩‍👧 that",
    "def  area(r):\n\t    return   3.14 * r**2  \n\n\n    # next",
]


def continuation(model, ids):
    """Also returns by how little, at the least, a token beat the second best."""
    tokens, margin, cache = [], float("inf"), None
    new, fixed, key = ids, {}, "input_ids"
    if model.config.is_encoder_decoder:
        new, key = [model.config.decoder_start_token_id], "decoder_input_ids"
        fixed = {"encoder_outputs": model.get_encoder()(torch.tensor([ids]))}
    for _ in range(NEW_TOKENS):
        output = model(**{key: torch.tensor([new])}, **fixed, past_key_values=cache, use_cache=True)
        best, cache = output.logits[0, -1].topk(2), output.past_key_values
        new, margin = [int(best.indices[0])], min(margin, float(best.values[0] - best.values[1]))
        tokens += new
    return tokens, margin


def main():
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    records = []
    for name, special in MODELS.items():
        tokenizer, config = hf.AutoTokenizer.from_pretrained(name), hf.AutoConfig.from_pretrained(name)
        auto = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
        model = auto.from_pretrained(name, dtype=torch.float32).eval()
        cases = []
        for text in [*PROMPTS, special]:
            ids = tokenizer(text).input_ids
            greedy, margin = continuation(model, ids)
            print(f"{name}: margin {margin:.2g}", flush=True)
            cases.append({"text": text, "ids": ids, "greedy": greedy})
        records.append(
            json.dumps({"model": name, "config": config.to_diff_dict(), "cases": cases}, separators=(",", ":"))
        )
    (Path(__file__).parent.parent / "data/models/published.json").write_text("[" + ",\n".join(records) + "]\n")


if __name__ == "__main__":
    main()
