#!/bin/sh
# Creates .venv with the Python version in .python-version, unless .venv already has that version.
# PYTHON selects an interpreter. Otherwise one is taken from PATH or pyenv, or installed through uv.
set -eu

required_version=$(cat .python-version)

# Free-threaded builds and other implementations lack wheels. Debian packages ensurepip separately.
is_suitable_python() {
    "$1" -c '
import ensurepip, sys, sysconfig
is_default_build = sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
sys.exit(not (is_default_build and "%d.%d" % sys.version_info[:2] == sys.argv[1]))
' "$required_version" >/dev/null 2>&1
}

find_python() {
    for candidate in "python$required_version" python3 python \
        "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/$required_version"*/bin/python; do
        if is_suitable_python "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    command -v uv >/dev/null || return 1
    echo "Getting Python $required_version through uv." >&2
    uv python install --no-bin "$required_version" >&2 &&
        uv python find --system --managed-python "$required_version"
}

if is_suitable_python .venv/bin/python && [ -e .venv/bin/pip ]; then
    exit 0
fi

if [ -n "${PYTHON:-}" ]; then
    if ! is_suitable_python "$PYTHON"; then
        echo "Error: PYTHON=$PYTHON is not CPython $required_version with its venv module." >&2
        exit 1
    fi
elif ! PYTHON=$(find_python); then
    cat >&2 <<MESSAGE
Error: dpaudit needs Python $required_version, and none was found. Install one of these, then run make again:
  - uv, from which make gets Python $required_version: https://docs.astral.sh/uv/getting-started/installation/
  - Python $required_version with its venv module: https://www.python.org/downloads/
To select an interpreter that is not on PATH, run: make PYTHON=/path/to/python$required_version
MESSAGE
    exit 1
fi

if [ -e .venv ]; then
    backup_directory=$(mktemp -d .venv.previous-XXXXXX)
    mv .venv "$backup_directory/venv"
    echo ".venv is not a Python $required_version environment with pip. It was moved to $backup_directory."
fi
echo "Creating .venv with $PYTHON."
"$PYTHON" -m venv .venv
