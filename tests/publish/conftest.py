from contextlib import ExitStack

import pytest

from support.graded import Graded
from support.nights import night
from support.places import SERVED, BucketPlace, FolderPlace, HubPlace, MlflowPlace
from support.servers import mlflow_server, seaweedfs

REPO = "acme/tiny-onnx"


@pytest.fixture(scope="session")
def graded(tiny, tmp_path_factory):
    return Graded(tiny("classifier"), tmp_path_factory.mktemp("graded"))


@pytest.fixture
def publish(hub, tmp_path):
    base = {"out": tmp_path / "out", "variants": "fp32", "push": REPO}
    return lambda source, **options: night(source, **base | options)


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture(scope="session")
def mlflow_home(tmp_path_factory):
    return tmp_path_factory.mktemp("mlflow")


@pytest.fixture(scope="session")
def mlflow_port(mlflow_home):
    with mlflow_server(mlflow_home) as port:
        yield port


@pytest.fixture(params=["hub", "folder", *SERVED])
def place(request, monkeypatch, tmp_path):
    """An empty destination of each kind."""
    fixture = request.getfixturevalue
    with ExitStack() as stack:
        yield {
            "hub": lambda: HubPlace(fixture("hub"), monkeypatch),
            "folder": lambda: FolderPlace(tmp_path, monkeypatch),
            "bucket": lambda: BucketPlace(fixture("s3_port"), stack, monkeypatch),
            "mlflow": lambda: MlflowPlace(fixture("mlflow_port"), stack, monkeypatch, tmp_path),
        }[request.param]()
