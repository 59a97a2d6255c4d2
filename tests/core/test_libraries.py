import ast
import subprocess
import sys
import tomllib
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from onnxship.core import libraries, store
from onnxship.core.errors import BadInput
from onnxship.core.store import Entry, run_step
from onnxship.export.prediction.files import FOR_N_GRAMS
from support.steps import Steps

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(name, module=""):
        (info := tmp_path / f"{name.replace('-', '_')}-99.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 99.0\n")
        (info / "top_level.txt").write_text(module)
        monkeypatch.syspath_prepend(tmp_path)
        store.library_versions.cache_clear()

    yield write
    store.library_versions.cache_clear()


def folder_of_a_step():
    return run_step(Entry, lambda folder: Entry(), force=False).folder


@pytest.mark.parametrize(
    "name", ["timm", "Pillow", "soxr", "sentencepiece", "numpy", "peft", "torchvision", "pycocotools"]
)
def test_a_library_that_shapes_the_inputs_or_the_model_is_in_every_key(name, install):
    before = folder_of_a_step()
    install(name)
    assert folder_of_a_step() != before and store.library_versions()[name.lower()] == "99.0"


def test_a_new_prefect_redoes_nothing(install):
    before = folder_of_a_step()
    install("prefect")
    assert folder_of_a_step() == before


def test_the_runtimes_version_is_found_where_the_gpu_build_gives_it(install, monkeypatch):
    def without_the_cpu_build(name):
        if name == "onnxruntime":
            raise PackageNotFoundError(name)
        return version(name)

    install("onnxruntime-gpu", "onnxruntime")
    monkeypatch.setattr(libraries, "version", without_the_cpu_build)
    assert store.library_versions()["onnxruntime"] == "99.0"


def test_every_library_that_is_imported_is_declared():
    extras = PROJECT["optional-dependencies"]
    lines = [*PROJECT["dependencies"], *(line for extra in extras.keys() - {"dev"} for line in extras[extra])]
    lines += FOR_N_GRAMS  # Only a release's predict.py imports these, and its requirements list them.
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    imported = set()
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    # The default suite runs without the MLflow extra, whose package has another name than its module.
    providers = {"mlflow": ["mlflow-skinny"], **packages_distributions()}
    undeclared = {
        module
        for module in imported - sys.stdlib_module_names - {"onnxship", "pydantic_core"}
        if not declared.intersection(map(canonicalize_name, providers.get(module, [module])))
    }
    assert not undeclared


@pytest.mark.parametrize(("extra", "too_old"), [("peft", "0.21.0"), ("timm", "1.0.22")])
def test_an_extra_rules_out_what_transformers_refuses(extra, too_old):
    assert too_old not in Requirement(PROJECT["optional-dependencies"][extra][0]).specifier


def test_a_detector_is_refused_without_its_extra_before_the_export(tiny, monkeypatch):
    steps = Steps.of(tiny("detector"), seed=7)
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    with pytest.raises(BadInput, match=r'pycocotools is not installed. .* "\.\[detection\]"'):
        steps.checkpoint  # noqa: B018


def test_the_tasks_and_the_targets_are_listed_without_any_extra():
    blocked = dict.fromkeys(["playwright", "pycocotools", "openvino", "onnxruntime_genai", "peft", "timm"])
    code = f"import sys; sys.modules.update({blocked}); import onnxship.cli, onnxship.pipelines.registry"
    subprocess.run([sys.executable, "-c", code], check=True)
