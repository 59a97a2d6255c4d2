"""Why a traced graph is wrong, and the messages that refuse a network which no route gets right."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from onnxship.core.errors import ExportFailed, causes
from onnxship.core.graph_files import is_large
from onnxship.core.tensors import Model, Tensors, graph_inputs
from onnxship.export.difference import alike
from onnxship.export.network import Exportable, Network
from onnxship.export.places import module_name
from onnxship.gate.cases import Cases
from onnxship.gate.judge import probe
from onnxship.runtimes.onnx_runtime import OnnxRuntime


@dataclass
class Fault:
    """Why a route gave no right graph."""

    reason: str
    place: str | None = None
    inputs: Tensors | None = None
    """Inputs on which the graph is wrong, if there is a graph."""


def fault_of(path: Path, model: Exportable, name: str, cases: Cases, threads: int) -> Fault | None:
    """What is wrong with the graph on shapes that were not traced. PyTorch stands in for any other graph."""
    session = OnnxRuntime(threads).open(path, brief=model.pipeline.single_call or is_large(path))
    reason = probe(model.pipeline.answering(name, session, model.network), cases).reason
    if reason is None:
        return None
    network, fault = model.network(name), Fault(reason)

    def compared(inputs: Tensors) -> Tensors:
        """A case may take many calls of the graph. This keeps the wrong one that is best to trace."""
        nonlocal fault
        own = {name: inputs[name] for name in network.example or graph_inputs(inputs)}
        if fault.inputs is None or _unfitness(own) < _unfitness(fault.inputs):
            fault = fault_on(own, session, network, reason) or fault
        return network(own)

    with best_effort("Looking for a wrong call"):
        probe(model.pipeline.answering(name, compared, model.network), cases)
    return fault


def fault_on(inputs: Tensors, session: Model, network: Network, reason: str = "") -> Fault | None:
    """The fault of one call. Where the graph runs and is wrong, the gate's `reason` says it best."""
    try:
        actual = session(inputs)
    except Exception as error:
        return Fault(f"it does not run on {_shapes(inputs)}: {whole_cause(error)}", inputs=inputs)
    is_right = all(alike(expected, actual[name]) for name, expected in network(inputs).items())
    return None if is_right else Fault(reason, inputs=inputs)


def refusal(name: str, example: Tensors, faults: dict[str, Fault]) -> ExportFailed:
    """`faults` are by route. Routes that fail for the same reason share a line."""
    sharing = defaultdict(list)
    for route, fault in faults.items():
        sharing[re.sub(r"_\d+", "", fault.reason)].append(route)  # Routes number their nodes differently.
    traced = _shapes(example)
    lines = [f"No exporter gave a graph of '{name}' that answers as PyTorch does (traced with {traced})."]
    for routes in sharing.values():
        fault = faults[routes[0]]
        lines.append(f"  {', '.join(routes)}: {fault.reason}")
        if fault.place:
            lines.append(f"    {fault.place}")
    lines.append(
        "If a shape is named, the model turns a size into a Python number or branches on it: rewrite that "
        "with tensor operations. If an operator is named, replace it or try another --opset."
    )
    return ExportFailed("\n".join(lines))


def refuse_state(network: Network, inputs: Tensors, others: Tensors) -> None:
    """Refuse a network whose answer to `inputs` depends on earlier calls, and name what a call changes."""
    changed = []
    with best_effort("Looking for state"):
        network(others)
        before = _contents(network.module)
        first = {name: output.copy() for name, output in network(inputs).items()}
        after = _contents(network.module)
        # Where the answer stays the same, whatever changed is a mere cache.
        if not all(alike(first[name], output) for name, output in network(inputs).items()):
            changed = [name for name in after if before.get(name) != after[name]]
    if changed:
        raise ExportFailed(
            f"'{network.name}' keeps state between calls, in {' and '.join(changed)}. An ONNX graph has "
            "none: pass the state to forward as an input, and return its new value as an output."
        )


def whole_cause(error: BaseException) -> str:
    """The error behind all others, without the graphs, stacks and tips that torch prints after it."""
    root = list(causes(error))[-1]
    cause = re.split(r"\n\n|\[Caused by the value", str(root).strip())[0]
    return " ".join(cause.split()).rstrip(".") or type(root).__name__


@contextmanager
def best_effort(doing: str) -> Iterator[None]:
    """Whatever goes wrong in explaining a fault must not hide it."""
    try:
        yield
    except Exception:
        logging.getLogger("onnxship").info("%s failed", doing, exc_info=True)


def _unfitness(inputs: Tensors) -> tuple[int, int]:
    """A tracer fixes an axis of size 0 or 1, and a large input is slow."""
    sizes = [size for array in inputs.values() for size in array.shape]
    return sum(size < 2 for size in sizes), sum(array.size for array in inputs.values())


def _shapes(inputs: Tensors) -> str:
    return ", ".join(f"{name} {list(array.shape)}" for name, array in inputs.items())


def _contents(network: nn.Module) -> dict[str, list[object]]:
    contents = {}
    for path, module in network.named_modules():
        attributes = {name: value for name, value in vars(module).items() if name not in vars(nn.Module())}
        for kind, members in ("buffer", dict(module.named_buffers(recurse=False))), ("attribute", attributes):
            for name, value in members.items():
                label = f"the {kind} '{name}' of {module_name(path, type(module).__name__)}"
                contents[label] = [_fingerprint(leaf) for leaf in tree_leaves(value)]
    return contents


def _fingerprint(value: object) -> object:
    if isinstance(value, Tensor):
        return hash(value.numpy(force=True).tobytes())
    return value if isinstance(value, int | float | str) else id(value)
