"""Finding the axes that vary by watching the shapes, so that no architecture needs a table of them."""

from collections.abc import Collection, Sequence
from itertools import chain, count

Shapes = dict[str, tuple[int, ...]]
Axes = dict[str, dict[int, str]]
"""`{tensor: {axis: name}}`"""


def infer_axes(
    seen: Sequence[Shapes], inputs: Collection[str], input_names: Sequence[str], output_names: Sequence[str]
) -> Axes:
    """Axes whose sizes always agree share a name. In `seen`, inputs come first and lead with the batch."""
    spare = (f"axis_{number}" for number in count(1))
    for_inputs, for_outputs = chain(["batch_size"], input_names, spare), chain(output_names, spare)
    batch_sizes = tuple(next(iter(shapes.values()))[0] for shapes in seen)
    names = {batch_sizes: next(for_inputs)}
    axes: Axes = {}
    for tensor, first in seen[0].items():
        axes[tensor] = {}
        for axis in range(len(first)):
            sizes = tuple(shapes[tensor][axis] for shapes in seen)
            if len(set(sizes)) > 1:
                if sizes not in names:
                    names[sizes] = next(for_inputs if tensor in inputs else for_outputs)
                axes[tensor][axis] = names[sizes]
    return axes
