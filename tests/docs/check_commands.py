"""Check the commands and the tables of options in Markdown pages against the built command line.

Usage: check_commands.py PROGRAM RUN_SCRIPT PAGE...

Each `tensorshard` command of a shell block is run in an empty folder, offline. There it finds no model and fails with
status 1, but only after its arguments were parsed and checked: wrong usage has status 2.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

BLOCK = re.compile(r"^ *```(?:sh|bash|shell) *\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
SUBSTITUTION = re.compile(r"[$<]\(([^()]*)\)")
LAUNCHERS = ("mpirun", "mpiexec", "srun", "time", "env", "numactl", "taskset")


def shell_lines(block: str) -> Iterator[str]:
    """Whole lines: a backslash or an open quote continues one, and a here-document is left out."""
    block = re.sub(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*\n).*?^\s*\1$", r"\2", block, flags=re.MULTILINE | re.DOTALL)
    pending = ""
    for line in block.replace("\\\n", " ").splitlines(keepends=True):
        pending += line
        try:
            shlex.split(pending, comments=True)
        except ValueError:
            continue
        yield pending
        pending = ""
    if pending:
        raise SystemExit(f"error: a quote is never closed in: {pending}")


def simple_commands(line: str) -> Iterator[list[str]]:
    """The words of each, without redirections. Those inside `$( )` and `<( )` come first."""
    for inner in SUBSTITUTION.findall(line):
        yield from simple_commands(inner)
    line = re.sub(r"(?<=\s)\d(?=>)", "", SUBSTITUTION.sub("output", line))  # Without the 2 of "2>".
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words: list[str] = []
    for word in lexer:
        if word in ("<", ">", ">>", "<<<", ">&", "&>"):
            lexer.get_token()
        elif word in ("|", "||", "&", "&&", ";", "(", ")"):
            yield words
            words = []
        else:
            words.append(word)
    yield words


def invocations(text: str) -> Iterator[list[str]]:
    """The arguments of each `tensorshard` command of a page."""
    variables: dict[str, str] = {}
    for block in BLOCK.findall(text):
        for line in shell_lines(block):
            line = re.sub(r"\$\{?(\w+)\}?", lambda use: variables.get(use[1], use[0]), line)
            line = re.sub(r"\[(--[^\]]*)\]", r"\1", line)  # An optional part.
            for words in simple_commands(line):
                while words and (assignment := re.fullmatch(r"export|do|then|(\w+)=(.*)", words[0], re.DOTALL)):
                    if assignment[1]:
                        variables[assignment[1]] = assignment[2]
                    words = words[1:]
                names = [word.rpartition("/")[2] for word in words]
                if "tensorshard" in names and (names[0] == "tensorshard" or names[0].startswith(LAUNCHERS)):
                    yield words[names.index("tensorshard") + 1:]


def run(program: str, arguments: list[str]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": f"{folder}/hub"}
        return subprocess.run([program, *arguments], cwd=folder, env=environment, stdin=subprocess.DEVNULL,
                              capture_output=True, text=True, timeout=60, check=False)


def real_flags(program: str) -> dict[str, set[str]]:
    """Of each command."""
    commands = re.findall(r"^  ([a-z][\w-]*)", run(program, ["--help"]).stdout, re.MULTILINE)
    return {name: set(re.findall(r"^  (--[\w-]+)", run(program, [name, "--help"]).stdout, re.MULTILINE))
            for name in commands}


def table_rows(text: str, heading: str) -> Iterator[list[str]]:
    """The cells of the tables whose first column has this heading."""
    for table in TABLE.findall(text):
        header, *rows = ([cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:]] for row in table.splitlines())
        if header[0] == heading:
            yield from rows[1:]


def problems_of_tables(pages: dict[Path, str], real: dict[str, set[str]]) -> Iterator[str]:
    """A table of commands lists each one's flags. A table of options is for `train` in its page, else for any."""
    documented: dict[str, set[str]] = {name: set() for name in real}
    for page, text in pages.items():
        claims = [(re.findall(r"`([\w-]+)`", row[0]), row[1]) for row in table_rows(text, "Command")]
        for name in sorted({name for names, _ in claims for name in names} - real.keys()):
            yield f"{page}: there is no command {name}"
        owners = ["train"] if page.name == "training.md" else [name for name in real if name != "train"]
        for names, cell in [*claims, *((owners, row[0]) for row in table_rows(text, "Option"))]:
            for flag in FLAG.findall(cell):
                having = [name for name in names if flag in real.get(name, ())]
                if not having:
                    yield f"{page}: {flag} is no option of {', '.join(names)}"
                for name in having:
                    documented[name].add(flag)
    for name, flags in real.items():
        if missing := flags - documented[name]:
            yield f"no table has these options of {name}: {', '.join(sorted(missing))}"


def problems(program: str, run_script: Path, pages: dict[Path, str]) -> Iterator[str]:
    jobs = re.findall(r"^  ([a-z]+)(?: \|.*)?\)", run_script.read_text(), re.MULTILINE)
    checked = 0
    for page, text in pages.items():
        for arguments in invocations(text):
            checked += 1
            if (result := run(program, arguments)).returncode not in (0, 1):
                yield f"{page}: tensorshard {shlex.join(arguments)}: {result.stderr.strip()}"
        listed = [row[0].strip("`") for row in table_rows(text, "`./run`")]
        for job in [*re.findall(r"\./run ([a-z]+)", text), *listed]:
            if job not in jobs:
                yield f"{page}: ./run has no job {job}"
    if checked == 0:
        yield "the pages have no command"
    yield from problems_of_tables(pages, real_flags(program))


def main() -> int:
    program, run_script, *pages = (Path(argument).resolve() for argument in sys.argv[1:])
    found = list(problems(str(program), run_script, {page: page.read_text(encoding="utf-8") for page in pages}))
    for problem in found:
        print(problem)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
