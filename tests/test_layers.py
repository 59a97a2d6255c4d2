"""The rules of the layout that import-linter's contracts, in pyproject.toml, cannot state."""

import ast
from pathlib import Path

from onnxship.runtimes.targets import TARGETS

ROOT = Path(__file__).parents[1]
SOURCE = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text())
    for folder in ("src", "deployments", "flows", "tasks")
    for path in (ROOT / folder).rglob("*.py")
}


def test_no_module_imports_a_private_name_of_another():
    private = [
        f"{file}: {node.module}.{alias.name}"
        for file, tree in SOURCE.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("onnxship")
        for alias in node.names
        if "._" in f"{node.module}.{alias.name}"
    ]
    assert private == []


def test_only_a_targets_own_file_and_the_options_default_name_it():
    naming = {
        (Path(file).name, node.value)
        for file, tree in SOURCE.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in TARGETS
    }
    assert naming == {(f"{name}.py", name) for name in TARGETS} | {("__init__.py", "server")}
