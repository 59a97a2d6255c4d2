"""The axes that a factory declares, held against the shapes that its samples really have."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import count

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.export.axes import Axes, Shapes, Sizes, varying_together
from onnxship.export.factory.graph import Graph

OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def declared_axes(graph: Graph, untested: list[str], seen: Sequence[Shapes]) -> Axes:
    """Every axis that varies gets a name. Declared ones that never do are added to `untested`."""
    axes: Axes = {tensor: {} for tensor in seen[0]}
    sizes: dict[str, Sizes] = {}
    relations: dict[str, str] = {}
    for tensor, labels in graph.axes.items():
        if tensor not in axes:
            raise _wrong(graph, f"name '{tensor}', which is no input or output. {did_you_mean(tensor, axes)}")
        if not isinstance(labels, Mapping):
            raise _wrong(graph, f'give {labels!r} for {tensor}. Write {{axis: label}}, as in {{0: "batch"}}.')
        rank = len(seen[0][tensor])
        for axis, label in labels.items():
            if not (isinstance(axis, int) and -rank <= axis < rank and isinstance(label, str) and label):
                raise _wrong(graph, f"name axis {axis!r} of {tensor}, which has {rank} axes. Correct it.")
            name, stated, relation = (part.strip() for part in label.partition("="))
            if stated or not name.isidentifier():
                relations[name] = relation or name
            own = tuple(shapes[tensor][axis] for shapes in seen)
            if sizes.setdefault(name, own) != own:
                ours, theirs = next(pair for pair in zip(own, sizes[name], strict=True) if pair[0] != pair[1])
                raise _wrong(
                    graph,
                    f"call axis {axis} of {tensor} '{name}', but in one sample it is {ours} where {name} is "
                    f"{theirs}. Give it a label of its own.",
                )
            axes[tensor][axis % rank] = name
    for name, relation in relations.items():
        _check_relation(graph, name, relation, sizes)
    untested += [
        f"axis {name} of {graph.name} at any size but {own[0]}"
        for name, own in sizes.items()
        if len(set(own)) == 1
    ]
    _name_the_rest(axes, sizes, seen)
    return axes


def _name_the_rest(axes: Axes, sizes: dict[str, Sizes], seen: Sequence[Shapes]) -> None:
    names = {own: name for name, own in sizes.items()}
    spare = (f"axis_{number}" for number in count(1))
    for own, places in varying_together(seen).items():
        label = names.get(own) or next(spare)
        for tensor, axis in places:
            axes[tensor].setdefault(axis, label)


def _check_relation(graph: Graph, name: str, relation: str, sizes: dict[str, Sizes]) -> None:
    def value(node: ast.AST, sample: int) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(other) if other in sizes:
                return sizes[other][sample]
            case ast.Name(other):
                raise _wrong(
                    graph,
                    f"use '{other}' in {relation}, and no axis has that label. {did_you_mean(other, sizes)}",
                )
            case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
                return OPERATORS[type(sign)](value(left, sample), value(right, sample))
        raise SyntaxError

    for sample, size in enumerate(sizes[name]):
        try:
            stated = value(ast.parse(relation, mode="eval").body, sample)
        except SyntaxError:
            raise _wrong(graph, f"have the label '{relation}'. Use a name, or names with + - * //.") from None
        if stated != size:
            raise _wrong(
                graph,
                f"say that {name} is {relation}, but in one sample it is {size}, not {stated}. Correct it.",
            )


def _wrong(graph: Graph, problem: str) -> BadInput:
    return BadInput(f"The axes of the graph '{graph.name}' {problem}")
