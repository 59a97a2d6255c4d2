"""What every view says about the rows behind the figures."""

from onnxship.core.manifest import Evidence

FEW_ROWS = 30


def weak_evidence(evidence: Evidence) -> list[str]:
    if evidence.builtin:
        return ["The evidence is weak: only built-in samples were used. Pass your own with --data."]
    if evidence.held_out < FEW_ROWS and not evidence.exhaustive:
        return [f"The evidence is weak: the verdict rests on {evidence.held_out} of your rows. Pass more."]
    return []


def describe_evidence(evidence: Evidence) -> str:
    if evidence.exhaustive:
        return f"Checked against PyTorch on every one of the {evidence.rows} rows."
    rows = "built-in samples" if evidence.builtin else f"rows (of {evidence.rows} in the data)"
    checked = f"Checked against PyTorch on {evidence.held_out} held-out {rows}."
    return " ".join([checked, *weak_evidence(evidence)])
