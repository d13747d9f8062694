"""Compare bf16 decoding with transformers on PyTorch, on the same cores, in alternating rounds.

Usage: against_transformers.py CLI MODEL...    (needs the packages torch and transformers)
"""

import json
import subprocess
import sys
import time
from statistics import median
from typing import Any

import torch
import transformers

DEPTH, NEW_TOKENS, ROUNDS = 32, 32, 3


def their_speed(model: Any) -> float:
    """Bare forward calls with a cache, so that neither prefill nor the overhead of generate() is counted."""
    prompt, token = torch.randint(5, 1000, (1, DEPTH)), torch.tensor([[5]])
    if model.config.is_encoder_decoder:
        inputs = {"encoder_outputs": model.get_encoder()(prompt), "decoder_input_ids": token}
        cache = model(**inputs).past_key_values
    else:
        inputs = {"input_ids": token}
        cache = model(prompt).past_key_values
    start = time.perf_counter()
    for _ in range(NEW_TOKENS):
        cache = model(**inputs, past_key_values=cache).past_key_values
    return NEW_TOKENS / (time.perf_counter() - start)


def own_speed(cli: str, name: str) -> float:
    sizes = f"--prompt-tokens 0 --depth {DEPTH} --new-tokens {NEW_TOKENS} --repeat 1"
    command = [cli, "bench", "--model", name, "--dtype", "bf16", "--tp", "2", "--json", *sizes.split()]
    return float(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["decode_tokens_per_s"])


def main() -> None:
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    torch.set_grad_enabled(False)
    for name in sys.argv[2:]:
        has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
        kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
        model = kind.from_pretrained(name, dtype=torch.bfloat16).eval()
        their_speed(model)
        rounds = [(own_speed(sys.argv[1], name), their_speed(model)) for _ in range(ROUNDS)]
        ours, theirs = (median(speeds) for speeds in zip(*rounds, strict=True))
        print(f"{name}: {ours:.1f} against {theirs:.1f} tokens/s, ratio {median(a / b for a, b in rounds):.2f}")


if __name__ == "__main__":
    main()
