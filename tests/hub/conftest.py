import pytest

from support.hub import HubStandIn


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HubStandIn() as hub:
        hub.connect(monkeypatch, tmp_path / "hf-home")
        yield hub


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
