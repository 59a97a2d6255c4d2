from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import GateRefused
from onnxship.export.record import Export
from onnxship.optimize.record import Optimized
from onnxship.quantize.record import Candidates
from onnxship.settings import Settings
from onnxship.tasks.artifacts import show_verdicts
from onnxship.tasks.isolation import isolated, step_task
from onnxship.verify import step
from onnxship.verify.record import Verified


@step_task("verify")
def verify(
    checkpoint: Checkpoint, exported: Export, optimized: Optimized, candidates: Candidates, settings: Settings
) -> Verified:
    """The gate: hold every file to PyTorch's answers."""
    try:
        verified = isolated(step.verify, checkpoint, exported, optimized, candidates, settings=settings)
    except GateRefused as refusal:
        show_verdicts(refusal.verdicts, exported.evidence)
        raise
    show_verdicts(verified.verdicts, exported.evidence)
    return verified
