import pytest

from support.graded import Graded
from support.nights import night

REPO = "acme/tiny-onnx"


@pytest.fixture(scope="session")
def graded(tiny, tmp_path_factory):
    return Graded(tiny("classifier"), tmp_path_factory.mktemp("graded"))


@pytest.fixture
def publish(hub, tmp_path):
    base = {"out": tmp_path / "out", "variants": "fp32", "push": REPO}
    return lambda source, **options: night(source, **base | options)
