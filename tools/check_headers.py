"""Check that every header compiles alone without a warning, and that two units which include them all link.

Ninja runs the checks, so a second run repeats only those whose files or flags have changed.
"""

import argparse
import os
import shlex
import subprocess
from fnmatch import fnmatch
from pathlib import Path

from include_graph import INCLUDE, ROOT, all_headers, always_included

FLAGS = "-std=c++20 -march=native -Wall -Wextra -Wpedantic -Werror -pthread -DOMPI_SKIP_MPICXX".split()
MODULES = ["libpcre2-8", "libutf8proc", "sentencepiece", "libcurl", "mpi-c", "eigen3", "libhwy", "sndfile", "soxr"]
# Precompiling a header costs about as much as three checks.
LEAST_USERS_OF_A_BASE = 6

RULES = """\
rule precompile
  description = precompile $in
  command = $compile -MD -MF $out.d -x c++-header $in -o $out
  depfile = $out.d
rule check
  description = check $in
  command = $compile $base -MD -MF $out.d -MT $out -fsyntax-only $in && touch $out
  depfile = $out.d
rule compile
  description = compile $in
  command = $compile -MD -MF $out.d -c $in -o $out
  depfile = $out.d
rule link
  description = link $in
  command = $compile $in -o $out $libraries
"""


def choose_bases(headers: list[str]) -> dict[str, str]:
    """For each header that has one, a header to precompile. It includes that one anyway, so no fault is hidden."""
    included = {header: always_included(header) for header in all_headers()}
    by_cost = sorted(included, key=lambda base: ("nlohmann/json.hpp" in included[base], len(included[base])))
    bases: dict[str, str] = {}
    for base in reversed(by_cost):
        users = [header for header in headers if header not in bases and header != base and base in included[header]]
        if len(users) >= LEAST_USERS_OF_A_BASE:
            bases |= dict.fromkeys(users, base)
    return bases


def write_includer(path: Path, headers: list[str]) -> None:
    """An unchanged file keeps its date, for Ninja."""
    text = "".join(f'#include "{header}"\n' for header in headers)
    if not path.is_file() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def pkg_config(option: str) -> list[str]:
    return shlex.split(subprocess.check_output(["pkg-config", option, *MODULES], text=True))


def steps_for_headers(folder: Path, headers: list[str]) -> list[str]:
    steps, bases = [], choose_bases(headers)
    for base in sorted(set(bases.values())):
        write_includer(folder / "bases" / base, [base])
        steps.append(f"build bases/{base}.gch: precompile bases/{base}")
    for header in headers:
        write_includer(folder / "alone" / f"{header}.cpp", [header])
        step = f"build alone/{header}.passed: check alone/{header}.cpp"
        if header in bases:
            step += f" | bases/{bases[header]}.gch\n  base = -include bases/{bases[header]}"
        steps.append(step)
    return steps


def steps_for_link(folder: Path) -> list[str]:
    write_includer(folder / "all.cpp", all_headers())
    write_includer(folder / "program.cpp", [*all_headers(), str(ROOT / "tests/package/instantiations.cpp")])
    objects = [f"build {name}.o: compile {name}.cpp" for name in ("all", "program")]
    return [*objects, "build program: link program.o all.o"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run headers", description=__doc__)
    parser.add_argument("only", nargs="*", help="patterns such as 'core/*', or 'link'; by default everything")
    parser.add_argument("-I", dest="folders", action="append", default=[], type=Path, help="search this folder first")
    parser.add_argument("--compiler", action="append", help="by default g++ and clang++-19")
    parser.add_argument("--flag", action="append", default=[], help="for the compiler, as in --flag=-march=x86-64-v4")
    parser.add_argument("-j", dest="jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    patterns = options.only or ["*", "link"]
    headers = [name for name in all_headers() if any(fnmatch(name, f"tensorshard/{only}") for only in patterns)]
    if not headers and "link" not in patterns:
        parser.error(f"no header in include/tensorshard matches {' '.join(patterns)}")
    for folder in options.folders:
        if not folder.is_dir():
            parser.error(f"the folder {folder} does not exist")

    others = [*(folder.resolve() for folder in options.folders), *(word[2:] for word in pkg_config("--cflags-only-I"))]
    flags = [*FLAGS, *options.flag, f"-I{INCLUDE}", *(f"-isystem{folder}" for folder in others)]
    failed = []
    for compiler in options.compiler or ["g++", "clang++-19"]:
        folder = ROOT / "build-headers" / Path(compiler).name
        variables = [f"compile = {shlex.join([compiler, *flags])}", f"libraries = {shlex.join(pkg_config('--libs'))}"]
        steps = steps_for_headers(folder, headers) + (steps_for_link(folder) if "link" in patterns else [])
        (folder / "build.ninja").write_text("\n".join([*variables, RULES, *steps, ""]))
        if subprocess.run(["ninja", "-C", folder, "-k", "0", "-j", str(options.jobs)]).returncode != 0:
            failed.append(compiler)
    if failed:
        raise SystemExit(f"error: the headers fail with {' and '.join(failed)}")


if __name__ == "__main__":
    main()
