"""`--copy-to`: the recommended files and what goes with them, in a folder that is someone else's."""

import filecmp
import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from onnxship.core.errors import BadInput, explained
from onnxship.core.manifest import MANIFEST, Manifest
from onnxship.core.model_files import CONFIGS, TOKENIZER_FILES, matching
from onnxship.settings import Settings

COPIED = (*TOKENIZER_FILES, "merges.txt", *CONFIGS, "generation_config.json", "chat_template.j*")


def copy_to_app(release: Path, settings: Settings) -> None:
    """Update all of our files there or none, since a model beside an old vocabulary answers nonsense."""
    assert settings.copy_to
    with explained("copying to --copy-to"):
        copies = {settings.copy_to / name: source for name, source in _plan(release, settings).items()}
        if folders := [target for target in copies if target.is_dir()]:
            raise BadInput(f"{folders[0]} is a folder. Move it away, or choose another --name.")
        stale = {
            target: source
            for target, source in copies.items()
            if not (target.exists() and filecmp.cmp(source, target, shallow=False))
        }
        if stale:
            _replace_together(stale, settings.copy_to)


def _plan(release: Path, settings: Settings) -> dict[str, Path]:
    """The files to copy. Every name starts with the model's, so that the app's own config.json is safe."""
    manifest = Manifest.model_validate_json((release / MANIFEST).read_bytes())
    beside = {*matching(manifest.files, COPIED), *(path.name for path in settings.include)}
    plan = {f"{settings.name}_{name}": release / name for name in sorted(beside)}
    for graph in manifest.graphs:
        plan[f"{graph.name}.onnx"] = release / graph.recommended
        if (sidecar := f"{graph.recommended}_data") in manifest.files:  # The graph refers to it by name.
            plan[Path(sidecar).name] = release / sidecar
    return plan


def _replace_together(copies: dict[Path, Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".onnxship-", dir=folder) as scratch, ExitStack() as undo:
        for target, source in copies.items():
            shutil.copyfile(source, Path(scratch, target.name))
        for target in copies:
            new, old = Path(scratch, target.name), Path(scratch, f".{target.name}")
            if os.path.lexists(target):
                target.replace(old)
                undo.callback(old.replace, target)
            new.replace(target)
            undo.callback(target.unlink)
        undo.pop_all()
