"""Writes tests/data/text/templates.json: what transformers makes of the templates in template_cases.py, and the ids of
one conversation for each tokenizer of tests/data/text/cases.json.

Needs transformers 5.27 or later, jinja2, tokenizers, sentencepiece and protobuf.
"""

import json
import tempfile
from pathlib import Path

from jinja2 import TemplateError
from make_tokenizers import assemble, auto_tokenizer
from template_cases import MESSAGES, MISTAKES, TOOLS, VARIABLES, sources
from tokenizer_vocabularies import DATA, dump

# Words and spaces cross the seams between the template and the messages, so encoding them apart gives other ids.
PROMPT = "{{ bos_token }}{% for m in messages %}th{{ m.content }} {{ eos_token }}{{ m.role }}{% endfor %}"
PROMPT += "{{ unk_token }}"
TURNS = [{"role": "user", "content": "e rank is "}, {"role": "assistant", "content": "at é\n"}]


def rendered(tokenizer, source):
    """None for a mistake."""
    try:
        text = tokenizer.apply_chat_template(
            MESSAGES, tools=TOOLS, chat_template=source, tokenize=False, add_generation_prompt=True, **VARIABLES
        )
    except (TemplateError, ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):
        if source in MISTAKES:
            return None
        raise
    assert source not in MISTAKES, source
    return text


def main():
    ids = {}
    for name, case in json.loads((DATA / "cases.json").read_text()).items():
        if name in ("baichuan", "chatglm", "yuan", "kimi"):  # Code outside transformers names their special tokens.
            continue
        with tempfile.TemporaryDirectory() as scratch:
            assemble(case["files"], path := Path(scratch))
            tokenizer = auto_tokenizer(name, path)
        ids[name] = tokenizer.apply_chat_template(TURNS, chat_template=PROMPT, return_dict=False)
        if name == "llama2":
            texts = [[source, rendered(tokenizer, source)] for source in sources()]
    inputs = {"messages": MESSAGES, "tools": TOOLS, "variables": VARIABLES, "prompt": PROMPT, "turns": TURNS}
    head = dump(inputs | {"ids": ids}).rstrip().removesuffix("}")
    rows = ",\n".join(dump(row).rstrip() for row in texts)
    (DATA / "templates.json").write_text(head + ',"texts":[\n' + rows + "\n]}\n")


if __name__ == "__main__":
    main()
