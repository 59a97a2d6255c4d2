import ast
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_folder_of_code_is_listed_for_the_wheel():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *file.parent.relative_to(ROOT / folder).parts])
        for package, folder in setuptools["package-dir"].items()
        for file in (ROOT / folder).rglob("*.py")
    }
    assert found == set(setuptools["packages"])


def test_the_benchmarks_import_only_what_exists():
    scripts = sorted((ROOT / "benchmarks").glob("*.py"))
    imports = [node for script in scripts for node in ast.walk(ast.parse(script.read_text()))]
    ours = [it for it in imports if isinstance(it, ast.ImportFrom) and it.module.startswith("onnxship")]
    assert ours
    for statement in ours:
        exec(ast.unparse(statement), {})
