import os
import sys
from pathlib import Path

import pytest

from support import consumers


@pytest.fixture(scope="session")
def old_runtime(tmp_path_factory):
    return consumers.old_runtime(tmp_path_factory.mktemp("onnxruntime"))


@pytest.fixture(scope="session")
def transformers_js(tmp_path_factory):
    return consumers.transformers_js(tmp_path_factory.mktemp("node"))


@pytest.fixture
def on_path(monkeypatch):
    """The examples' scripts find this environment's `onnxship`."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
