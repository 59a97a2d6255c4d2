"""Pin the checkpoint's files, and refuse now whatever would only fail later."""

import os
from collections.abc import Callable

from onnxship.checkpoint import factory, onnx_file, part, saved_model
from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.saved_model import Look
from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_file, hash_value
from onnxship.core.manifest import MANIFEST, README, RECIPE, REPORT, VECTORS
from onnxship.core.paths import nearest_existing
from onnxship.core.variants import VARIANTS
from onnxship.pipelines.user_code import UserFunction
from onnxship.runtimes.lineup import survey
from onnxship.settings import Settings

OUR_NAMES = (MANIFEST, VECTORS, README, RECIPE, REPORT, "onnx")


def load_checkpoint(settings: Settings, look: Look = lambda preview: None) -> Checkpoint:
    pin = _way_to_pin(settings)
    check_target(settings)
    if settings.prunes and not (settings.data or settings.factory):
        raise BadInput("A pruned file is fitted to your own rows. Pass --data, or leave out that variant.")
    fingerprints = {"settings": hash_value(settings.recorded)}
    own_files = list(settings.include)
    if reference := settings.factory or settings.preprocess:
        function = UserFunction(reference)
        fingerprints["code"] = function.fingerprint()
        own_files.append(function.file)
    if settings.include:
        fingerprints["files"] = hash_value(_included(settings))
    watched = {path: hash_file(path) for path in own_files}
    checkpoint = pin(settings, look)
    if (target := settings.resolved_target).tasks and checkpoint.task not in target.tasks:
        raise BadInput(
            f"--target {target.name} takes only {' and '.join(target.tasks)}, and this is {checkpoint.task}. "
            "Choose another target."
        )
    for path in (path for path in settings.include if path.name in checkpoint.companions):
        own_tokenizer = settings.preprocess and path.name != "config.json"
        if not own_tokenizer and hash_file(path) != hash_file(checkpoint.folder / path.name):
            raise BadInput(
                f"--include {path} would replace the checkpoint's {path.name}, which the files are verified "
                "with. Put it into the checkpoint, or give it another name."
            )
    checkpoint.fingerprints |= fingerprints
    checkpoint.watched |= watched
    return checkpoint


def _way_to_pin(settings: Settings) -> Callable[[Settings, Look], Checkpoint]:
    given = [f"--{name}" for name in ("factory", "part", "preprocess") if getattr(settings, name)]
    if len(given) > 1:
        raise BadInput(f"{' and '.join(given)} cannot be used together. Leave out all but one.")
    if settings.factory:
        return factory.pin
    if settings.is_onnx_file:
        return onnx_file.pin
    return part.pin if settings.part else saved_model.pin


def _included(settings: Settings) -> dict[str, str]:
    hashes: dict[str, str] = {}
    for path in settings.include:
        if not path.is_file():
            raise BadInput(f"There is no file {path}. Give --include one file at a time.")
        if path.name in (*OUR_NAMES, *hashes):
            raise BadInput(
                f"The release has another {path.name} already. Give --include a copy under a new name."
            )
        hashes[path.name] = hash_file(path)
    return hashes


def check_target(settings: Settings) -> None:
    """Refuse the options that the target rules out."""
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
        for place in (assets, *(assets / path for path in settings.paths.values())):
            if place.is_relative_to(settings.folder):
                raise BadInput(
                    f"{place} is inside the release, which is replaced whole. Choose another --copy-to."
                )
