"""A small Llama that says what the tests need.

The tokens of a script each have a feature of their own, which the head maps to the next token. The chat template picks
a script by the last message. After any plain byte, the model babbles bytes without end, depending on all before them.
"""

import json
import random
import re
import struct
from array import array
from itertools import pairwise

CONTEXT, HIDDEN, SCRIPTED = 65536, 64, 32
END = "<|im_end|>"
GREETING, THOUGHT, CONCLUSION = "Hello, wörld!", "Let me see.", "It is 4."
MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script><b>&amp;</b>"
SCRIPTS = [
    ["<|greet|>", "Hello", ", wörld", "!", END],
    ["<|think|>", "<think>", "Let me", " see.", "</think>", "It is", " 4.", END],
    ["<|call|>", "Checking.", "<tool_call>", '\n{"name": "get_weather", ', '"arguments": {"city": ', '"Paris"}}\n',
     "</tool_call>", END],
    ["<|markup|>", MARKUP, END],
]


class Vocabulary:
    """The bytes, and then the words of some scripts."""

    def __init__(self, scripts):
        self.scripts = scripts
        self.words = list(dict.fromkeys(["<|im_start|>", *(word for each in scripts for word in each if word != "!")]))
        self.ids = {"!": ord("!")} | {word: 256 + index for index, word in enumerate(self.words)}
        self.size = 256 + len(self.words)


USUAL = Vocabulary(SCRIPTS)
IDS, VOCABULARY = USUAL.ids, USUAL.size

TEMPLATE = """\
{%- if tools %}<|im_start|>system
Call these as <tool_call>{"name": NAME, "arguments": OBJECT}</tool_call>: {{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}{{ message.content }}
    {%- for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- set cue = messages[-1].content %}<|im_start|>assistant
{% if cue == 'think' and enable_thinking is not false %}<|think|>{% elif cue == 'call' %}<|call|>
{%- elif cue == 'markup' %}<|markup|>{% elif cue == 'babble' %}~{% else %}<|greet|>{% endif %}"""


def tokenizer(vocabulary):
    """Byte-level, without merges: a byte's id is its value."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    pieces = {chr(byte): byte for byte in visible} | {chr(256 + at): byte for at, byte in enumerate(hidden)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    added = [{"id": vocabulary.ids[word], "content": word, "special": bool(re.fullmatch(r"<\|\w+\|>", word)),
              "normalized": False} for word in vocabulary.words]
    return {"added_tokens": added, "pre_tokenizer": byte_level, "decoder": byte_level,
            "model": {"type": "BPE", "vocab": pieces, "merges": []}}


def weights(vocabulary=USUAL):
    draw, ids, scripts = random.Random(1), vocabulary.ids, vocabulary.scripts

    def noise(rows, columns, scale):
        return [[draw.gauss(0, scale) for _ in range(columns)] for _ in range(rows)]

    def by_byte(scale):
        rows = [[0.0] * SCRIPTED + row for row in noise(256, HIDDEN - SCRIPTED, scale)]
        rows[ord("!")] = [0.0] * HIDDEN
        return rows + [[0.0] * HIDDEN for _ in vocabulary.words]

    embedding, head, ones = by_byte(1), by_byte(0.3), [1.0] * HIDDEN
    for feature, (word, following) in enumerate(pair for script in scripts for pair in pairwise(script)):
        embedding[ids[word]][feature], head[ids[following]][feature] = 8, 4
    for word in vocabulary.words:  # Babbling never turns into a script, and goes on after an end token.
        head[ids[word]][-1] = -1
    for token in {*range(256), *(ids[script[-1]] for script in scripts)} - {ord("!")}:
        embedding[token][-1] = 8
    for token in range(256):
        head[token][-1] = -2 if chr(token) in "!< \t\r\n" else 1
    if "<tool_call>" in ids:
        head[ids["<tool_call>"]][-1] = 0  # Under a constraint it calls at once, rather than think without end.
    tensors = {"model.embed_tokens": embedding, "model.norm": ones, "lm_head": head}
    for layer in ("model.layers.0.", "model.layers.1."):
        tensors |= {layer + name: ones for name in ("input_layernorm", "post_attention_layernorm")}
        for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
            tensors[f"{layer}{name}_proj"] = noise(HIDDEN, HIDDEN, 0.02 if name.endswith((".o", "down")) else 0.1)
    return tensors


def write_tensors(file, tensors, suffix=".weight"):
    header, data = {}, b""
    for name, rows in tensors.items():
        matrix = isinstance(rows[0], list)
        values = array("f", [value for row in rows for value in row] if matrix else rows).tobytes()
        header[name + suffix] = {"dtype": "F32", "shape": [len(rows), len(rows[0])] if matrix else [len(rows)],
                                 "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_adapter(folder, seed, *, saves_head=False):
    """A LoRA that changes the keys and values, and so the babbling."""
    draw, rank = random.Random(seed), 2
    tensors = {f"base_model.model.model.layers.0.self_attn.{module}_proj.lora_{matrix}":
               [[draw.gauss(0, 0.3) for _ in range(columns)] for _ in range(rows)]
               for module in "kvo" for matrix, rows, columns in (("A", rank, HIDDEN), ("B", HIDDEN, rank))}
    if saves_head:
        tensors["base_model.model.lm_head"] = [[0.5 * value for value in row] for row in weights()["lm_head"]]
    folder.mkdir()
    write_tensors(folder / "adapter_model.safetensors", tensors)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": rank, "lora_alpha": rank}))
    return folder


def write(folder, *, with_tokenizer=True, with_template=True, vocabulary=USUAL, template=TEMPLATE, end=END):
    folder.mkdir()
    write_tensors(folder / "model.safetensors", weights(vocabulary))
    files = {"config.json": {"model_type": "llama", "vocab_size": vocabulary.size, "hidden_size": HIDDEN,
                             "intermediate_size": HIDDEN, "num_hidden_layers": 2, "num_attention_heads": 4,
                             "max_position_embeddings": CONTEXT, "eos_token_id": vocabulary.ids[end]}}
    if with_tokenizer:
        files["tokenizer.json"] = tokenizer(vocabulary)
        files["tokenizer_config.json"] = {"eos_token": end} | ({"chat_template": template} if with_template else {})
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder
