"""`--copy-to`: a release's files in an app's folder, among files that are not ours.

What was copied there is recorded in onnxship's home, since all that lies in the folder ships with the app.
"""

import json
import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from onnxship.core.errors import BadInput, explained
from onnxship.core.hashing import hash_file, hash_value
from onnxship.core.home import home
from onnxship.core.manifest import MANIFEST, Manifest
from onnxship.core.model_files import CONFIGS, TOKENIZER_FILES, matching
from onnxship.core.paths import nearest_existing
from onnxship.release.copies import wanted_copies
from onnxship.settings import Settings

COPIED = (*TOKENIZER_FILES, "merges.txt", *CONFIGS, "generation_config.json", "chat_template.j*")


def copy_to_app(release: Path, settings: Settings) -> None:
    """Update all of our files there or none, since a model beside an old vocabulary answers nonsense."""
    app = settings.copy_to
    assert app
    with explained("copying to --copy-to"):
        manifest = Manifest.model_validate_json((release / MANIFEST).read_bytes())
        plan = _for_app(manifest, settings)
        check_room_for(plan, app)
        hashes = {path: manifest.files[file] for path, file in plan.items()}
        record = home() / "copied" / hash_value([app, release, settings.name])
        before = _read_record(record)
        retired = [app / it for it in before.keys() - plan.keys() if _holds(app / it, before[it])]
        # Where the disk ignores case, a retired file may be a wanted one. So all are then written anew.
        stale = {app / it: release / plan[it] for it in plan if retired or not _holds(app / it, hashes[it])}
        if stale:
            _replace_together(stale, retired, app)
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(hashes), encoding="utf-8")


def check_room_for(paths: Collection[str], app: Path) -> None:
    for target in (app / path for path in paths):
        if target.is_dir():
            raise BadInput(f"{target} is a folder. Move it away, or change --name or --paths.")
        if not (parent := nearest_existing(target.parent)).is_dir():
            raise BadInput(f"{parent} is a file, where --paths needs a folder. Move it away, or change that.")


def _for_app(manifest: Manifest, settings: Settings) -> dict[str, str]:
    """`{path: file}`. Without a path of its own, a file gets the model's name: the app's config.json is safe.

    The paths are today's, and not the manifest's, which a held release may have from an earlier day.
    """
    files = manifest.files.keys() - manifest.copies.keys()
    named, plan = wanted_copies(manifest, files, settings), {}
    beside = {*matching(files, COPIED), *(path.name for path in settings.include)} & files
    for name in sorted(beside - set(named.values())):
        plan[f"{settings.name}_{name}"] = name
    for graph in manifest.graphs:
        if not any(verdict.file in named.values() for verdict in graph.variants):
            plan[f"{graph.name}.onnx"] = graph.recommended
            if (sidecar := f"{graph.recommended}_data") in files:  # The graph refers to it by name.
                plan[Path(sidecar).name] = sidecar
    if (raw := manifest.raw_input) and raw.verdict.file not in named.values():
        plan |= {Path(file).name: file for file in files if file.startswith(raw.verdict.file)}
    return plan | named


def _holds(path: Path, sha256: str) -> bool:
    return path.is_file() and hash_file(path) == sha256


def _read_record(record: Path) -> dict[str, str]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(record.read_bytes()))
    return {}


def _replace_together(copies: Mapping[Path, Path], retired: Collection[Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".onnxship-", dir=folder) as scratch, ExitStack() as undo:
        new = {target: Path(scratch, f"{number}-{target.name}") for number, target in enumerate(copies)}
        for target, source in copies.items():
            shutil.copyfile(source, new[target])
        for number, target in enumerate([*retired, *copies]):
            if os.path.lexists(target):
                target.replace(old := Path(scratch, f"old-{number}"))
                undo.callback(old.replace, target)
            if target in new:
                target.parent.mkdir(parents=True, exist_ok=True)
                new[target].replace(target)
                undo.callback(target.unlink)
        undo.pop_all()
