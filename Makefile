PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint docs

demo: $(INSTALLED)
	$(BIN)/nfconstraint demo

test: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist loadfile

docs: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build

# mypy and import-linter follow folders, so they get the tree as a wheel lays it out.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	tree=$$(mktemp -d) && trap 'rm -r "$$tree"' EXIT && \
	cp -R nfconstraint pyproject.toml "$$tree" && \
	cp -R adapters training report neutrino cli "$$tree/nfconstraint" && cd "$$tree" && \
	"$(CURDIR)/$(BIN)/mypy" --cache-dir "$(CURDIR)/.mypy_cache" -p nfconstraint && \
	"$(CURDIR)/$(BIN)/lint-imports" --no-cache

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
