import os

os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    OPENVINO_TELEMETRY_OPTOUT="1",
    OLIVE_DISABLE_TELEMETRY="1",
)

import compileall
import copy
import functools
import gc
import shutil
import sys

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")
# As in the steps' own processes. At the default, a tenth of the time is collecting.
gc.set_threshold(100_000)

SECOND_HALF = (
    "compare",
    "export",
    "gate",
    "optimize",
    "pipelines",
    "predict",
    "release",
    "runtimes",
    "verify",
    "wrap",
)
"""These share most of their tiny models, which each worker has to trace for itself."""
EITHER_HALF = {
    *("test_custom_network_example", "test_factory", "test_fake_quantization", "test_multiple_choice"),
    *("test_object_detection", "test_sentence_folders", "test_speech_modes", "test_state_caches"),
    *("test_lengths", "test_verdict", "test_zero_shot_text"),
}
"""These share no trace with another file, so they go to the worker that is done first."""


def pytest_configure(config):
    if config.option.markexpr == "not slow":
        # PyTorch's cache of shapes pays in deep models. It slows the trace of one layer by a third.
        os.environ["TORCH_FAKE_TENSOR_DISPATCH_CACHE"] = "0"
    if not (worker := getattr(config, "workerinput", None)):
        # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package again.
        for folder in ("src", "deployments", "flows", "tasks"):
            compileall.compile_dir(config.rootpath / folder, quiet=2)
    elif hasattr(os, "sched_setaffinity"):
        # Each of xdist's workers keeps to its own cores, so that their models' threads do not compete.
        cores, number = sorted(os.sched_getaffinity(0)), int(worker["workerid"].removeprefix("gw"))
        os.sched_setaffinity(0, cores[number :: worker["workercount"]] or cores)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(group_of(item)))


def group_of(item):
    """Two fixed halves, one for each of xdist's workers. The first has the only Prefect server."""
    if "prefect_server" in item.fixturenames:
        return "first"
    if item.path.stem in EITHER_HALF:
        return item.path.stem
    return "second" if item.path.parent.name in SECOND_HALF else "first"


@pytest.fixture(scope="session", autouse=True)
def store(tmp_path_factory):
    """One store for all tests of a process, so that tests share their exports."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PREFECT_API", "ONNXSHIP_"))]:
            patch.delenv(name)
        home = tmp_path_factory.mktemp("home")
        patch.setenv("ONNXSHIP_HOME", str(home))
        patch.setenv("ONNXSHIP_SKIP_OLDEST_RUNTIME", "1")  # The tests of that trial switch it on again.
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        yield home


@pytest.fixture(scope="session", autouse=True)
def one_operator_table():
    """PyTorch's exporter parses the source of all its operators for each trace, which takes half a second."""
    if "torch" not in sys.modules:
        yield
        return
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    built = functools.cache(ONNXRegistry.from_torchlib)

    def from_torchlib(**options):
        registry = copy.copy(built(**options))
        registry.functions = {name: list(functions) for name, functions in registry.functions.items()}
        return registry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(from_torchlib))
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny(kind)` is the folder of a small checkpoint. Copy it before changing it."""
    from support import checkpoints

    @functools.cache
    def folder(kind):
        path = tmp_path_factory.mktemp("checkpoints") / kind
        getattr(checkpoints, kind)(path)
        return path

    return folder


@pytest.fixture
def copy_of(tiny, tmp_path):
    return lambda kind: shutil.copytree(tiny(kind), tmp_path / kind)


@pytest.fixture
def counted_time(monkeypatch):
    """In place of the search's clock: a plan's time is that of its blocks, and each pass saves a tenth."""
    cost = {
        "dynamic int8": 1,
        "static int8": 1.2,
        "outlier-aware int8": 1.25,
        "per-token int8": 1.3,
        "equalized int8": 1.4,
        "8-bit blocks": 3,
    }

    def timed(self, attempt):
        blocks = self.bench.quantizer.blocks.values()
        attempt.seconds = sum(cost.get(attempt.plan.of(block), 2) for block in blocks)
        attempt.seconds *= 0.9 ** len(set(attempt.plan.passes) - {"padding skipped"})
        return attempt.seconds

    monkeypatch.setattr("onnxship.quantize.search.trials.Trials.timed", timed)


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """Nothing is cached, and the package managers may not download."""
    for module in ("old_runtime", "targets.web"):
        monkeypatch.setattr(f"onnxship.runtimes.{module}.cached_runtime", lambda name: tmp_path / name)
    for variable in ("UV_OFFLINE", "UV_NO_CACHE", "npm_config_offline"):
        monkeypatch.setenv(variable, "true")
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "npm"))


@pytest.fixture(scope="session")
def prefect_server(store, tmp_path_factory):
    from support.prefect_server import running_server

    with running_server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def server(prefect_server, monkeypatch):
    """Runs in this test go to the shared Prefect server."""
    monkeypatch.setenv("PREFECT_API_URL", prefect_server.url)
    return prefect_server


@pytest.fixture
def hub(monkeypatch, tmp_path):
    from support.hub import HubStandIn

    with HubStandIn() as hub:
        hub.connect(monkeypatch, tmp_path / "hf-home")
        yield hub
