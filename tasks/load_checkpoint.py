from onnxship.checkpoint.record import Checkpoint
from onnxship.publish.plan import Plan
from onnxship.publish.preflight import load_and_plan
from onnxship.settings import Settings
from onnxship.tasks.artifacts import show_standing
from onnxship.tasks.isolation import isolated, step_task


@step_task("load-checkpoint")
def load_checkpoint(settings: Settings) -> tuple[Checkpoint, Plan]:
    """Check the destinations, pin the checkpoint's files, and see what changed since the last release."""
    checkpoint, plan = isolated(load_and_plan, settings=settings)
    if plan.standing:
        show_standing(plan.standing)
    return checkpoint, plan
