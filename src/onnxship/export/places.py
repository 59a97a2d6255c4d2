"""Where in a network something happened: in which module, and on which line of its code."""

import ast
import linecache
import os
import re
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import FrameType

import onnx_ir as ir
import torch
import torch.fx
from torch import nn

from onnxship.core.errors import causes

TORCH, ONNXSHIP = Path(torch.__file__).parent, Path(__file__).parents[1]
STANDARD_LIBRARY = Path(os.__file__).parent
ModulePaths = dict[int, str]
"""Each module's path in the network, by its id."""


def module_paths(network: nn.Module) -> ModulePaths:
    return {id(module): path for path, module in network.named_modules()}


def module_name(path: str, kind: str) -> str:
    """As the user knows it: our wrappers each hold the next as `module`."""
    own = re.sub(r"^(module(\.|$))+", "", path)
    return f"{own or 'the top module'} ({kind.rpartition('.')[2]})"


def place_in_stack(frames: Iterable[tuple[FrameType, int]], paths: ModulePaths) -> str | None:
    """`frames` has the outermost first. None if no module of the network is running in them."""
    module, lines = None, []
    for frame, number in frames:
        if id(running := frame.f_locals.get("self")) in paths:
            module = module_name(paths[id(running)], type(running).__name__)
        if module:
            lines.append((frame.f_code.co_filename, number))
    return module and module + _source(lines)


def place_of_failure(error: BaseException, network: nn.Module, graph: Path) -> str | None:
    """A route fails in translating an operator, in the network's own code, or in loading the `graph`."""
    stacks = [list(traceback.walk_tb(cause.__traceback__)) for cause in causes(error)]
    for node in reversed([frame.f_locals.get("node") for stack in stacks for frame, _ in stack]):
        if isinstance(node, torch.fx.Node) and node.meta.get("nn_module_stack"):
            path, kind = list(node.meta["nn_module_stack"].values())[-1]
            return _operator(str(node.target), path, str(kind), node.meta.get("stack_trace") or "")
    for stack in reversed(stacks):
        if place := place_in_stack(stack, module_paths(network)):
            return f"in {place}"
    refused = graph.exists() and node_named_in(error, ir.load(graph).graph)
    if refused and (scopes := refused.metadata_props.get("pkg.torch.onnx.name_scopes")):
        *_, path, _ = ast.literal_eval(scopes)
        *_, kind, operator = ast.literal_eval(refused.metadata_props["pkg.torch.onnx.class_hierarchy"])
        return _operator(operator, path, kind, refused.metadata_props["pkg.torch.onnx.stack_trace"])
    return None


def node_named_in(error: BaseException, nodes: Iterable[ir.Node]) -> ir.Node | None:
    words = set(re.split(r"[\s'()]", str(error)))
    return next((node for node in nodes if node.name and node.name in words), None)


def _operator(name: str, path: str, kind: str, stack_trace: str) -> str:
    lines = [(file, int(number)) for file, number in re.findall(r'File "(.+)", line (\d+)', stack_trace)]
    return f"the operator {name} in {module_name(path, kind)}{_source(lines)}"


def _source(lines: Sequence[tuple[str, int]]) -> str:
    """The innermost of the lines that are the network's own."""
    for name, number in reversed(lines):
        file = Path(name)
        if file.is_file() and file.parent != STANDARD_LIBRARY and {TORCH, ONNXSHIP}.isdisjoint(file.parents):
            return f", at {file}:{number}: {linecache.getline(name, number).strip()}"
    return ""
