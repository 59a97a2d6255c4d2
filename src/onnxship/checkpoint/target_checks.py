"""Options that a target rules out, found before any work."""

import os

from onnxship.core.errors import BadInput
from onnxship.core.paths import nearest_existing
from onnxship.runtimes.versions import formats_of
from onnxship.settings import Settings


def check_target(settings: Settings) -> None:
    target = settings.resolved_target
    if settings.opset > (newest := formats_of(target).opset):
        raise BadInput(
            f"ONNX Runtime {target.oldest_runtime} stops at opset {newest}, and --opset is {settings.opset}. "
            "Lower --opset, or raise --oldest-runtime."
        )
    if settings.batch and (target.fixed_shapes or settings.factory):
        fixed = "A factory's samples set" if settings.factory else f"--target {target.name} fixes"
        raise BadInput(f"{fixed} the shape of a batch. Leave out --batch.")
    for runner in target.runners(settings.machine):
        runner.prepare()
    if assets := settings.copy_to:
        existing = nearest_existing(assets)
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise BadInput(f"{existing} is no folder that can be written to. Choose another --copy-to.")
        if assets.is_relative_to(settings.folder):
            raise BadInput(
                f"{assets} is inside the release, which is replaced whole. Choose another --copy-to."
            )
