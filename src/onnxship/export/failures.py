"""Finding, in an exporter's error, the operator that it could not write and the module that holds it."""

from __future__ import annotations

import traceback

import torch.fx

from onnxship.core.errors import causes, first_line


def explain_failure(error: BaseException) -> str:
    chain = list(causes(error))
    nodes = [
        value
        for cause in chain
        for frame, _ in traceback.walk_tb(cause.__traceback__)
        if isinstance(value := frame.f_locals.get("node"), torch.fx.Node)
        and value.meta.get("nn_module_stack")
    ]
    if not nodes:
        return first_line(chain[-1])
    path, kind = list(nodes[-1].meta["nn_module_stack"].values())[-1]
    holder = ".".join(_without_wrappers(path.split("."))) or "the top module"
    return (
        f"the operator {nodes[-1].target} in {holder} ({str(kind).rpartition('.')[2]}) cannot be exported: "
        f"{first_line(chain[-1])[:120]}"
    )


def _without_wrappers(path: list[str]) -> list[str]:
    return _without_wrappers(path[1:]) if path[:1] == ["module"] else path
