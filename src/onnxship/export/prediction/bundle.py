"""Joining a predictor's modules into one file. Their text stays as it is, and only the imports move."""

import ast
import sys
from collections import defaultdict
from functools import cache
from importlib import import_module
from inspect import getsource

from onnxship.predict import command
from onnxship.predict.base import Predictor

PACKAGE = "onnxship.predict."
HEADER = '''"""{doc}

    from predict import Model
    answer = Model("path/to/this/folder")(one_input_or_a_list)

It also runs as a command: python predict.py --help. requirements.txt lists what it needs.
onnxship wrote this file from its own modules, and they keep its Apache 2.0 licence.
"""
'''
FOOTER = """Model = {name}

if __name__ == "__main__":
    sys.exit(main(Model))
"""


def bundle(kind: type[Predictor]) -> str:
    modules = modules_of(kind.__module__, command.__name__)
    imports = [node for name in modules for node in _imports(name) if not _is_ours(node)]
    parts = [HEADER.format(doc=kind.__doc__) + "\n" + _merged(imports), *map(_body, modules)]
    return "\n\n\n".join([*parts, FOOTER.format(name=kind.__name__)])


def modules_of(*names: str) -> list[str]:
    """These modules, each after those of ours that it imports."""
    ordered: dict[str, None] = {}
    for name in names:
        ours = (
            str(node.module) for node in _imports(name) if isinstance(node, ast.ImportFrom) and _is_ours(node)
        )
        ordered |= dict.fromkeys([*modules_of(*ours), name])
    return list(ordered)


def libraries_of(kind: type[Predictor]) -> set[str]:
    """The packages that its file imports as it starts."""
    imports = (node for name in modules_of(kind.__module__) for node in _imports(name) if not _is_ours(node))
    return set(map(_package, imports)) - sys.stdlib_module_names


@cache
def _parsed(name: str) -> tuple[ast.Module, list[str]]:
    source = getsource(import_module(name))
    return ast.parse(source), source.splitlines()


def _imports(name: str) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in _parsed(name)[0].body if isinstance(node, ast.Import | ast.ImportFrom)]


def _is_ours(node: ast.Import | ast.ImportFrom) -> bool:
    return isinstance(node, ast.ImportFrom) and str(node.module).startswith(PACKAGE)


def _package(node: ast.Import | ast.ImportFrom) -> str:
    return (node.names[0].name if isinstance(node, ast.Import) else str(node.module)).partition(".")[0]


def _body(name: str) -> str:
    """The module after its imports, under its docstring as a comment."""
    tree, lines = _parsed(name)
    title = "\n".join(f"# {line}".rstrip() for line in (ast.get_docstring(tree) or "").splitlines())
    body = "\n".join(lines[_imports(name)[-1].end_lineno :]).strip()
    return f"# {'-' * 108}\n{title}\n\n\n{body}"


def _merged(imports: list[ast.Import | ast.ImportFrom]) -> str:
    """One statement for each module: first the standard library's, and then the others."""
    blocks = []
    for standard in (True, False):
        own = [node for node in imports if (_package(node) in sys.stdlib_module_names) == standard]
        names: dict[str, set[str]] = defaultdict(set)
        for node in (node for node in own if isinstance(node, ast.ImportFrom)):
            names[str(node.module)].update(map(ast.unparse, node.names))
        lines = sorted({ast.unparse(node) for node in own if isinstance(node, ast.Import)})
        lines += [f"from {module} import {', '.join(sorted(names[module]))}" for module in sorted(names)]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
