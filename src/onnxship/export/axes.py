"""Finding the axes that vary by watching the shapes, so that no architecture needs a table of them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain, count

Shapes = dict[str, tuple[int, ...]]
Sizes = tuple[int, ...]
"""An axis's size in every sample."""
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
    axes: Axes = {tensor: {} for tensor in seen[0]}
    for sizes, places in varying_together(seen).items():
        label = names.get(sizes) or next(for_inputs if places[0][0] in inputs else for_outputs)
        for tensor, axis in places:
            axes[tensor][axis] = label
    return axes


def varying_together(seen: Sequence[Shapes]) -> dict[Sizes, list[tuple[str, int]]]:
    """The `(tensor, axis)` pairs whose size varies, grouped by the sizes that they have."""
    groups = defaultdict(list)
    for tensor, first in seen[0].items():
        for axis in range(len(first)):
            sizes = tuple(shapes[tensor][axis] for shapes in seen)
            if len(set(sizes)) > 1:
                groups[sizes].append((tensor, axis))
    return groups
