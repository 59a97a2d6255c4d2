"""Noticing when the data's labels and the model's classes do not belong together."""

import math

from onnxship.core.manifest import Figure
from onnxship.gate.statistics import Z

FEWEST_TO_JUDGE = 20
CHECK = "Check that the labels mean what the model's do, and that the right columns were read."


def label_warnings(figure: Figure, classes: int | None) -> list[str]:
    """A note if PyTorch's own score on the labels is one that guessing could reach."""
    score, rows = figure.reference, figure.count
    if score is None or rows < FEWEST_TO_JUDGE:
        return []
    if figure.name == "accuracy" and classes:
        chance = 1 / classes
        poor = score <= chance + Z * math.sqrt(chance * (1 - chance) / rows)
    elif figure.name == "spearman":
        poor = score <= Z / math.sqrt(rows - 1)
    elif figure.name in ("wer", "token_error_rate"):
        poor = score >= 0.9
    else:
        poor = figure.higher_is_better and score <= 0.1
    found = f"PyTorch's own {figure.name} on {rows} labelled rows is {score:.2f}"
    return [f"{found}, which is near chance or worse. {CHECK}"] if poor else []
