"""Writes tests/data/text/encoded.json: what sentence-transformers and transformers' pipelines make of some texts.

The models are samples of make_encoders.py, with more files, and two from the hub. Needs sentence-transformers too.
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers as hf
from make_encoders import OUTPUT as SAMPLES
from make_models import weights
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer

VOCABULARY = "[PAD] [UNK] [CLS] [SEP] [MASK] a the rank shard read own each its find : . ? ##s ##ing ##ed re ##a ##d"
TEXTS = ["Each rank reads its own shard.", "the RANKS", "", "éach rankings " + "a shard " * 4, "rea sharded? find xyz"]
QUERY, MASKED = "find the rank", "the [MASK] reads [MASK]."
MODES = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
TOKENIZER = {"vocab.txt": "\n".join(VOCABULARY.split()), "tokenizer_config.json": {"do_lower_case": True}}
PROMPTS = {"prompts": {"query": "find: ", "passage": "read the shard: "}, "default_prompt_name": "passage"}


def modules(*steps):
    """Each step is a class, its config, and the shapes of its tensors."""
    listed, files = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}], {}
    for index, (kind, config, shapes) in enumerate(steps, 1):
        path = f"{index}_{kind}"
        listed.append({"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"})
        files |= {f"{path}/config.json": config} if config else {}
        files |= {f"{path}/model.safetensors": shapes} if shapes else {}
    return files | {"modules.json": listed}


def pooling(**config):
    return "Pooling", {"word_embedding_dimension": 40} | config, None


def dense(inputs, outputs, activation, **config):
    shapes = {"linear.weight": [outputs, inputs]} | ({"linear.bias": [outputs]} if config.get("bias", True) else {})
    shapes |= {"residual.weight": [outputs, inputs]} if config.get("use_residual") and inputs != outputs else {}
    config |= {"activation_function": f"torch.nn.{activation}"} if activation else {}
    return "Dense", {"in_features": inputs, "out_features": outputs} | config, shapes


# fmt: off
EMBEDDERS = {
    "bare": {},
    "all modes": modules(pooling(**{f"pooling_mode_{mode}": True for mode in MODES}), dense(240, 11, "Identity")),
    "prompts": modules(pooling(pooling_mode=["weightedmean", "cls", "max", "mean"], include_prompt=False),
                       dense(160, 9, "GELU", bias=False), ("Normalize", None, None))
    | {"config_sentence_transformers.json": PROMPTS},
    "layers": modules(pooling(pooling_mode="lasttoken"), dense(40, 20, None), dense(20, 20, "ReLU", use_residual=True),
                      ("LayerNorm", {"dimension": 20}, {"norm.weight": [20], "norm.bias": [20]}),
                      dense(20, 13, "SiLU", use_residual=True), ("Normalize", None, None))
    | {"sentence_bert_config.json": {"max_seq_length": 8, "do_lower_case": True},
       "tokenizer_config.json": {"do_lower_case": False}, "config_sentence_transformers.json": {"truncate_dim": 10}},
}
# fmt: on


def write(folder, case):
    """As tests/support/encoder_folder.hpp does."""
    record = json.loads((SAMPLES / f"{case['sample']}.json").read_text())
    (folder / "config.json").write_text(json.dumps(record["config"] | case["config"]))
    tensors = {name: weights(0, name, *recipe) for name, recipe in record["tensors"].items()}
    if len(case["config"].get("id2label", "")) == 1:
        tensors |= {name: tensors[name][:1].clone() for name in ("classifier.weight", "classifier.bias")}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    for name, content in case["files"].items():
        (folder / name).parent.mkdir(exist_ok=True)
        if name.endswith(".safetensors"):
            save_file({key: weights(0, key, 0.25, shape) for key, shape in content.items()}, folder / name)
        else:
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def rounded(values):
    return [rounded(value) for value in values] if hasattr(values, "__len__") else float(f"{values:.6g}")


def vectors(folder):
    model = SentenceTransformer(folder)
    named = {"query_vectors": rounded(model.encode(TEXTS, prompt_name="query"))} if model.prompts.get("query") else {}
    return {"vectors": rounded(model.encode(TEXTS))} | named


def scores(folder):
    return {"scores": rounded(CrossEncoder(folder).predict([(QUERY, text) for text in TEXTS]))}


def labels(folder):
    found = hf.pipeline("text-classification", folder, top_k=None)(TEXTS)
    return {"labels": [[[each["label"], rounded(each["score"])] for each in row] for row in found]}


def entities(folder):
    pipeline = hf.pipeline("token-classification", folder, aggregation_strategy="first")
    found = [[[each["entity_group"], text[each["start"] : each["end"]], rounded(each["score"])]
              for each in pipeline(text)] for text in TEXTS]  # fmt: skip
    return {"entities": found}


def words(folder):
    found = hf.pipeline("fill-mask", folder, top_k=3)(MASKED)
    return {"words": [[[each["token_str"], rounded(each["score"])] for each in row] for row in found]}


def answers(folder):
    """transformers 5 has no pipeline for these. This is the rule of its last, in whole matrices."""
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    model = hf.AutoModelForQuestionAnswering.from_pretrained(folder)
    found = []
    for text in TEXTS:
        if not text:
            found.append(None)
            continue
        inputs = tokenizer(QUERY, text, return_tensors="pt")
        output, inside = model(**inputs), torch.tensor([which == 1 for which in inputs.sequence_ids()])
        counted = inside | (torch.arange(len(inside)) == 0)
        starts, ends = (logits[0].masked_fill(~counted, -torch.inf).softmax(0) * inside for logits in output[:2])
        joint = starts.outer(ends).triu().tril(29)
        first, last = (inputs.word_to_chars(0, inputs.token_to_word(int(index)), 1)
                       for index in torch.unravel_index(joint.argmax(), joint.shape))  # fmt: skip
        found.append([text[first.start : last.end], rounded(joint.max().item())])
    return {"answers": found}


def main():
    torch.set_grad_enabled(False)
    one_label, identity = {"id2label": {"0": "relevant"}}, {"activation_fn": "torch.nn.modules.linear.Identity"}
    cases = {name: ("bert", {}, files, vectors) for name, files in EMBEDDERS.items()} | {
        "one of three": ("bert-text", {}, {}, labels),
        "any of three": ("bert-text", {"problem_type": "multi_label_classification"}, {}, labels),
        "regression": ("bert-text", {"problem_type": "regression"}, {}, labels),
        "reranker": ("bert-text", one_label, {}, scores),
        "raw reranker": ("bert-text", one_label | {"sentence_transformers": identity}, {}, scores),
        "entities": ("bert-token", {"id2label": {"0": "B-X", "1": "I-X", "2": "O"}}, {}, entities),
        "other entities": ("bert-token", {"id2label": {"0": "O", "1": "B-X", "2": "I-Y"}}, {}, entities),
        "answers": ("bert-span", {}, {}, answers),
        "words": ("bert-word", {}, {}, words),
    }
    record = {"texts": TEXTS, "query": QUERY, "masked": MASKED}
    for name, (sample, config, files, reference) in cases.items():
        case = {"sample": sample, "config": config, "files": TOKENIZER | files}
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch), case)
            record[name] = case | reference(scratch)
    for name, reference in (("sentence-transformers/all-MiniLM-L6-v2", vectors),
                            ("cross-encoder/ms-marco-MiniLM-L6-v2", scores)):  # fmt: skip
        record[name] = reference(name)
    lines = (f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in record.items())
    (SAMPLES.parent / "text" / "encoded.json").write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    main()
