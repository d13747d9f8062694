#!/usr/bin/env bash
# Format and static checks of all C++ and Python. Run it as `./run lint`, which prepares build/ first.
set -euo pipefail
cd "$(dirname "$0")/.."

# This check searches a whole unit for each finding, even in a library's header, and takes twice as long as the rest.
checks=-performance-unnecessary-value-param
if [[ ${1:-} == copies ]]; then checks="-*,${checks#-}"; fi

tracked() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

python3 tools/amalgamate.py --check
python3 tools/check_folder_order.py
tracked '*.hpp' '*.cpp' ':!single_include' | xargs -0 clang-format-19 --dry-run --Werror

python_tools=build/python-tools
tracked '*.py' '*.pyi' | xargs -0 "$python_tools/bin/ruff" check --quiet
{ tracked '*.py' ':!tests'; tracked 'tests/docs/*.py'; } | xargs -0 "$python_tools/bin/mypy"

"$python_tools/bin/python" tools/tidy_units.py build | xargs -d '\n' -P "$(nproc)" -n 1 \
  clang-tidy-19 --quiet --config-file=.clang-tidy --checks="$checks" -p build/tidy
