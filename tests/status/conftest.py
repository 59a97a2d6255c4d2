import pytest


@pytest.fixture
def place(tmp_path):
    return lambda name: str(tmp_path / "shipped" / name)
