from onnxship.core.errors import GateRefused
from onnxship.export.record import Candidates, Export, Optimized, Verified
from onnxship.settings import Settings
from onnxship.tasks.artifacts import show_verdicts
from onnxship.tasks.isolation import isolated, step_task
from onnxship.verify import step


@step_task("verify")
def verify(exported: Export, optimized: Optimized, candidates: Candidates, settings: Settings) -> Verified:
    """The gate: hold every file to PyTorch's answers."""
    try:
        verified = isolated(step.verify, exported, optimized, candidates, settings=settings)
    except GateRefused as refusal:
        show_verdicts(refusal.verdicts, exported.evidence)
        raise
    show_verdicts(verified.verdicts, exported.evidence)
    return verified
