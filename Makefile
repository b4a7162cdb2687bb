# Each target installs what it needs in .venv, at the versions in constraints.txt.
BIN := .venv/bin
# mypy needs a strict editable install, which is a tree of links. It is rebuilt when a file is added or removed.
# The trailing dot distinguishes the directory `audit` from the target.
SOURCE_DIRECTORIES := $(shell find audit/. attacks mechanisms scenarios -type d -not -name __pycache__)
# With --only-binary, a dependency that has no wheel is an immediate error instead of a long source build.
INSTALL := $(BIN)/python -m pip install --only-binary :all: --constraint constraints.txt \
	--config-settings editable_mode=strict

.PHONY: audit install test lint bench constraints venv

audit: install
	$(BIN)/dpaudit scenario canary_squad.toml --mechanism r1smg $(ARGS)

install: .venv/.dependencies .venv/.links

test: .venv/.dev-dependencies .venv/.links
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/.dev-dependencies .venv/.links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p dpaudit
	$(BIN)/lint-imports

bench: .venv/.dev-dependencies
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python benchmarks/speed.py $(ARGS)

# Keeps the existing pins where they satisfy pyproject.toml. ARGS=--upgrade moves them to the latest releases.
# uv would otherwise select a release candidate of SymPy, in order to get the latest mpmath.
constraints: | venv
	$(BIN)/python -m pip install --quiet --only-binary :all: uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python $(BIN)/python --only-binary :all: \
		--prerelease-package sympy=disallow --no-annotate --custom-compile-command 'make constraints' \
		--quiet --output-file constraints.txt $(ARGS)

venv:
	@scripts/create-venv.sh

# The empty recipe makes `make` read this file's timestamp again after `venv`, which may have replaced it.
.venv/pyvenv.cfg: venv ;

.venv/.dependencies: .venv/pyvenv.cfg pyproject.toml constraints.txt
	@echo "Installing dependencies into .venv. The first time, this downloads up to 3 GB and takes a few minutes."
	$(INSTALL) --editable .
	@touch $@ .venv/.links

.venv/.dev-dependencies: .venv/pyvenv.cfg pyproject.toml constraints.txt
	@echo "Installing development dependencies into .venv. The first time, this takes a few minutes."
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.dependencies .venv/.links

.venv/.links: .venv/pyvenv.cfg $(SOURCE_DIRECTORIES)
	$(INSTALL) --quiet --no-deps --editable .
	@touch $@

# The targets above share one environment.
.NOTPARALLEL:
