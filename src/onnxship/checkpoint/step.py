"""Pin the checkpoint's files, and refuse now whatever would only fail later."""

from collections.abc import Callable

from onnxship.checkpoint import factory, onnx_file, part, pretrained
from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.target_checks import check_target, check_task
from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_file, hash_value
from onnxship.core.manifest import MANIFEST, README, REPORT, VECTORS
from onnxship.pipelines.user_code import UserFunction
from onnxship.settings import Settings

OUR_NAMES = (MANIFEST, VECTORS, README, REPORT, "onnx")


def load_checkpoint(settings: Settings) -> Checkpoint:
    pin = _way_to_pin(settings)
    check_target(settings)
    fingerprints = {"settings": hash_value(settings.recorded)}
    own_files = list(settings.include)
    if reference := settings.factory or settings.preprocess:
        function = UserFunction.of(reference)
        fingerprints["code"] = function.fingerprint()
        own_files.append(function.file)
    if settings.include:
        fingerprints["files"] = hash_value(_included(settings))
    watched = {path: hash_file(path) for path in own_files}
    checkpoint = pin(settings)
    check_task(checkpoint.task, settings)
    for path in (path for path in settings.include if path.name in checkpoint.companions):
        own_tokenizer = settings.preprocess and path.name != "config.json"
        if not own_tokenizer and hash_file(path) != hash_file(checkpoint.folder / path.name):
            raise BadInput(
                f"--include {path} would replace the checkpoint's {path.name}, which the files are verified "
                "with. Put it into the checkpoint, or give it another name."
            )
    return checkpoint.model_copy(
        update={
            "fingerprints": checkpoint.fingerprints | fingerprints,
            "watched": checkpoint.watched | watched,
        }
    )


def _way_to_pin(settings: Settings) -> Callable[[Settings], Checkpoint]:
    given = [f"--{name}" for name in ("factory", "part", "preprocess") if getattr(settings, name)]
    if len(given) > 1:
        raise BadInput(f"{' and '.join(given)} cannot be used together. Leave out all but one.")
    if settings.factory:
        return factory.pin
    if settings.is_local and settings.source.lower().endswith(".onnx") and not settings.part:
        return onnx_file.pin
    return part.pin if settings.part else pretrained.pin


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
