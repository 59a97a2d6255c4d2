PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

export DO_NOT_TRACK := 1
export HF_HUB_DISABLE_TELEMETRY := 1
export MLFLOW_DISABLE_TELEMETRY := true
export OPENVINO_TELEMETRY_OPTOUT := 1
export ORT_DISABLE_TELEMETRY := 1
export PREFECT_SERVER_ANALYTICS_ENABLED := false

.PHONY: demo test test-slow lint

demo: $(READY)
	$(BIN)/onnxship run distilbert/distilbert-base-uncased-finetuned-sst-2-english --out releases/demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-slow: $(READY)
	$(BIN)/pip install --constraint constraints.txt --editable '.[mlflow]'
	$(BIN)/pytest -m slow -rsP

# mypy and import-linter do not follow the mapping in pyproject.toml, so they read the package put together as it installs.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -R src/onnxship build/typed/ && cp -R flows tasks deployments build/typed/onnxship/
	PYTHONPATH=build/typed $(BIN)/lint-imports --no-cache
	$(BIN)/mypy build/typed/onnxship

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
