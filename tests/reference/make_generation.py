#!/usr/bin/env python3
"""Write tests/data/generate/settings.json: what transformers generates under each key of generation_config.json.

Usage: make_generation.py     (needs what make_models.py needs)

A greedy case has the new `ids`. A sampling case has the `probabilities` of the first new token, by id.
beams.json has the `ids` and the `scores` of all the results of a search.
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers as hf
from make_models import OUTPUT, weights
from safetensors.torch import save_file

LONG = [86, 65, 53, 29, 33, 7]
GREEDY = [  # The sample, the prompt, and the settings.
    ("llama", LONG, {"suppress_tokens": [41, 80, 500]}),
    ("llama", LONG, {"begin_suppress_tokens": [89, 41]}),
    ("llama", LONG, {"bad_words_ids": [[41, 41], [7, 89, 41, 63], [80]]}),
    ("llama", LONG, {"bad_words_ids": [[41], [7, 89]], "eos_token_id": [63, 41]}),
    ("llama", LONG, {"sequence_bias": [[[41], 9.0], [[7, 5], 9.0], [[41], -1.0], [[5, 100], 9.0]]}),
    ("llama", LONG, {"sequence_bias": [[[41], 1.0], [[7], 3.0]], "repetition_penalty": 2.5}),
    ("llama", LONG, {"no_repeat_ngram_size": 1}),
    ("llama", LONG, {"no_repeat_ngram_size": 2}),
    ("llama", LONG + [89, 41, 41, 63, 41, 97, 14, 80, 44], {"encoder_no_repeat_ngram_size": 2}),
    ("llama", LONG, {"encoder_repetition_penalty": 3.0}),
    ("llama", LONG, {"min_new_tokens": 4, "eos_token_id": [41, 63]}),
    ("llama", LONG, {"min_length": 8, "eos_token_id": 41}),
    ("llama", LONG, {"min_length": 30, "min_new_tokens": 0, "eos_token_id": 41}),
    ("llama", LONG, {"forced_eos_token_id": [99, 50]}),
    ("llama", [86], {"forced_bos_token_id": 99}),
    ("llama", [86], {"force_bos_token_to_be_generated": True, "_from_model_config": True, "bos_token_id": 60}),
    ("llama", LONG, {"exponential_decay_length_penalty": [2, 1.5], "eos_token_id": 2}),
    ("llama", LONG, {"exponential_decay_length_penalty": [1, 1.6], "eos_token_id": 2, "min_new_tokens": 9}),
    (
        "llama",
        LONG,
        {"exponential_decay_length_penalty": [1, 1.6], "eos_token_id": 2, "min_new_tokens": 9}
        | {"remove_invalid_values": True},
    ),
    ("llama", LONG, {"max_new_tokens": 3, "max_length": 7}),
    ("llama", LONG, {"max_length": 10, "forced_eos_token_id": 99}),
    ("llama", LONG, {"max_time": 0.0}),
    ("t5", LONG, {"bos_token_id": 9}),
    ("t5", LONG, {"decoder_start_token_id": 0, "max_length": 5}),
    ("t5", LONG, {"decoder_start_token_id": 0, "min_length": 4, "eos_token_id": 49}),
    ("t5", LONG, {"decoder_start_token_id": 0, "forced_bos_token_id": 33, "begin_suppress_tokens": [49]}),
    ("t5", LONG, {"decoder_start_token_id": 0, "encoder_no_repeat_ngram_size": 1, "no_repeat_ngram_size": 2}),
    ("t5", LONG, {"decoder_start_token_id": 0, "encoder_repetition_penalty": 2.5, "repetition_penalty": 1.5}),
]
SAMPLING = [
    {"top_p": 0.0},
    {"min_p": 0.3, "temperature": 0.7},
    {"typical_p": 0.2, "top_k": 0},
    {"typical_p": 0.6, "top_k": 10},
    {"epsilon_cutoff": 0.03},
    {"epsilon_cutoff": 0.9},
    {"eta_cutoff": 0.3, "top_k": 0},
    {"top_h": 0.3},
    {"top_h": 0.9, "top_k": 4},
    {"top_k": 11, "top_p": 0.9, "min_p": 0.2, "typical_p": 0.8, "epsilon_cutoff": 0.1, "suppress_tokens": [89]},
]

SUMMARY = {"decoder_start_token_id": 0, "forced_bos_token_id": 1, "forced_eos_token_id": 33, "eos_token_id": 33}
SUMMARY |= {"min_length": 5, "no_repeat_ngram_size": 3, "length_penalty": 2.0, "early_stopping": True}
ENDS = {"eos_token_id": [80, 63, 44], "max_new_tokens": 20}
BEAMS = [
    ("llama", LONG, {"num_beams": 3}),
    *(("llama", LONG, ENDS | {"num_beams": 3, "early_stopping": stopping}) for stopping in (True, False, "never")),
    *(
        ("llama", LONG, ENDS | {"num_beams": 4, "length_penalty": penalty, "early_stopping": stopping})
        for penalty in (-1.0, 0.0, 2.0)
        for stopping in (False, "never")
    ),
    ("llama", LONG, {"num_beams": 2, "repetition_penalty": 1.7, "sequence_bias": [[[7, 5], 2.0]]}),
    ("llama", LONG * 10, {"num_beams": 5, "no_repeat_ngram_size": 2}),
    ("mistral-window", LONG * 10, {"num_beams": 3}),
    ("granite-hybrid", LONG, {"num_beams": 3}),
    ("t5", LONG, {"num_beams": 4, "decoder_start_token_id": 0, "encoder_no_repeat_ngram_size": 1}),
    ("bart", LONG, SUMMARY | {"num_beams": 4, "max_length": 16}),
    ("bart", LONG * 9, SUMMARY | {"num_beams": 30, "max_length": 7}),
    (
        "marian",
        LONG,
        {"num_beams": 4, "decoder_start_token_id": 0, "bad_words_ids": [[81]], "renormalize_logits": True},
    ),
]


def run(name, prompt, settings, **options):
    record = json.loads((OUTPUT / f"{name}.json").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tensors = {key: weights(record["seed"], key, *recipe) for key, recipe in record["tensors"].items()}
        save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
        (folder / "config.json").write_text(json.dumps(record["config"]))
        (folder / "generation_config.json").write_text(json.dumps(settings))
        auto = hf.AutoModelForSeq2SeqLM if record["source"] else hf.AutoModelForCausalLM
        model = auto.from_pretrained(folder, dtype=torch.float32)
    length = {} if settings.keys() & {"max_new_tokens", "max_length"} else {"max_new_tokens": 12}
    ids = torch.tensor([prompt])
    outputs = {"output_scores": True, "return_dict_in_generate": True}
    return model.generate(ids, attention_mask=torch.ones_like(ids), use_cache=False, **outputs, **length, **options)


def generate(name, prompt, settings):
    result = run(name, prompt, settings)
    return result.sequences[0, -len(result.scores) :].tolist(), torch.cat(result.scores)


def search(name, prompt, settings):
    result = run(name, prompt, settings, num_return_sequences=settings["num_beams"])
    new = result.sequences[:, -result.beam_indices.shape[1] :]
    ids = [row[beams >= 0].tolist() for row, beams in zip(new, result.beam_indices, strict=True)]
    scores = [round(score, 6) for score in result.sequences_scores.tolist()]
    return {"model": name, "prompt": prompt, "settings": settings, "ids": ids, "scores": scores}


def write(name, cases):
    path = OUTPUT.parent / "generate" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("[" + ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases) + "]\n")


def main():
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    cases = []
    for name, prompt, settings in GREEDY:
        ids, _ = generate(name, prompt, settings)
        for key in settings.keys() - {"decoder_start_token_id", "eos_token_id", "max_length", "min_length"}:
            others = {"decoder_start_token_id": 0} | {other: value for other, value in settings.items() if other != key}
            if generate(name, prompt, others)[0] == ids:
                print(f"{key} changes nothing in {settings}")
        cases.append({"model": name, "prompt": prompt, "settings": settings, "ids": ids})
    for settings in ({"do_sample": True} | each for each in SAMPLING):
        first = generate("llama", LONG, settings)[1][0].softmax(0).tolist()
        probabilities = [[token, round(value, 5)] for token, value in enumerate(first) if value > 0]
        cases.append({"model": "llama", "prompt": LONG, "settings": settings, "probabilities": probabilities})
    write("settings.json", cases)
    write("beams.json", [search(*case) for case in BEAMS])


if __name__ == "__main__":
    main()
