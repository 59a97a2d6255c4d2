import functools
import os
import sys
from pathlib import Path

import pytest

from support import consumers


@pytest.fixture(scope="session")
def old_runtime(tmp_path_factory):
    return consumers.old_runtime(tmp_path_factory.mktemp("onnxruntime"))


@pytest.fixture(scope="session")
def transformers_js_at(tmp_path_factory):
    return functools.cache(lambda version: consumers.TransformersJs(tmp_path_factory.mktemp("node"), version))


@pytest.fixture(scope="session")
def optimum(tmp_path_factory):
    return consumers.optimum_environment(tmp_path_factory.mktemp("optimum"))


@pytest.fixture(scope="session")
def encode(tmp_path_factory):
    return consumers.sentence_transformers(tmp_path_factory.mktemp("sentence_transformers"))


@pytest.fixture
def on_path(monkeypatch):
    """The examples' scripts find this environment's `onnxship`."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
