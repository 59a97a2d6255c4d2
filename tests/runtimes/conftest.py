import pytest


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """Nothing is cached, and the package managers may not download."""
    for module in ("old_runtime", "targets.web"):
        monkeypatch.setattr(f"onnxship.runtimes.{module}.cached_runtime", lambda name: tmp_path / name)
    for variable in ("UV_OFFLINE", "UV_NO_CACHE", "npm_config_offline"):
        monkeypatch.setenv(variable, "true")
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "npm"))
