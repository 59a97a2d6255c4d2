"""Options that a target rules out, found before any work."""

import os

from onnxship.core.errors import BadInput
from onnxship.core.paths import nearest_existing
from onnxship.core.variants import VARIANTS
from onnxship.runtimes.lineup import survey
from onnxship.settings import Settings


def check_target(settings: Settings) -> None:
    target = settings.resolved_target
    if settings.opset > (newest := target.formats.opset):
        raise BadInput(
            f"ONNX Runtime {target.oldest_runtime} stops at opset {newest}, and --opset is {settings.opset}. "
            "Lower --opset, or raise --oldest-runtime."
        )
    if settings.batch and (settings.fixed_shapes or settings.factory):
        fixed = "A factory's samples set" if settings.factory else f"--target {target.name} fixes"
        raise BadInput(f"{fixed} the shape of a batch. Leave out --batch.")
    halves = [name for name in settings.derived_variants if VARIANTS[name].half]
    for runtime in survey(target, settings.machine, settings.runner, fetch=True):
        if halves and runtime.required and not runtime.has_fp16:
            raise BadInput(
                f"{runtime.name} cannot run {halves[0]} here, since the adapter has no shader-f16. "
                "Leave out --runner or that variant, or use a machine with a GPU."
            )
    if assets := settings.copy_to:
        existing = nearest_existing(assets)
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise BadInput(f"{existing} is no folder that can be written to. Choose another --copy-to.")
        if assets.is_relative_to(settings.folder):
            raise BadInput(
                f"{assets} is inside the release, which is replaced whole. Choose another --copy-to."
            )


def check_task(task: str, settings: Settings) -> None:
    target = settings.resolved_target
    if target.tasks and task not in target.tasks:
        raise BadInput(
            f"--target {target.name} takes only {' and '.join(target.tasks)}, and this is {task}. "
            "Choose another target."
        )
