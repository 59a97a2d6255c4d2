from onnxship.errors import GateRefused
from onnxship.settings import Settings
from onnxship.steps import verify as step
from onnxship.steps.records import Candidates, Export, Optimized, Verified
from onnxship.tasks.artifacts import show_verdicts
from onnxship.tasks.isolation import isolated, step_task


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
