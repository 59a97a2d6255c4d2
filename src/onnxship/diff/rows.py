"""The rows that two releases answer differently, from raw input, each with its own tokenizer or processor.

As in `verify`, our own copy of each predictor runs, and no code of the releases does.
"""

import json
import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxship.core import progress
from onnxship.core.errors import BadInput, blaming_input, first_line, tolerated
from onnxship.core.manifest import Manifest
from onnxship.core.model_files import companion_files, list_folder, read_json, read_modules
from onnxship.data.media import DeepPicture, File
from onnxship.diff.record import ChangedRow, Rows
from onnxship.diff.sides import OpenRelease
from onnxship.gate.answers import as_json, difference
from onnxship.gate.distance import RMS_TOLERANCE
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Sample, TaskSettings
from onnxship.pipelines.registry import open_task
from onnxship.pipelines.selection import select_samples
from onnxship.pipelines.zero_shot_text import Candidates
from onnxship.predict.base import SETTINGS_FILE, Predictor
from onnxship.predict.labels import Classifier
from onnxship.settings import Settings
from onnxship.settings.records import UserFiles
from onnxship.verify.raw_input import open_predictor

WITHOUT_DATA = "Leave out --data to compare the rest."


def changed_rows(a: OpenRelease, b: OpenRelease, asked: Settings, scratch: Path) -> Rows:
    """`asked` has the options of the data. The rows are read as B reads them."""
    if a.manifest.task != b.manifest.task:
        raise BadInput(f"A is for {a.manifest.task} and B for {b.manifest.task}. {WITHOUT_DATA}")
    first, second = _predictor(a, asked, scratch / "a"), _predictor(b, asked, scratch / "b")
    task = _task(second.folder, b.manifest, asked)
    selection = select_samples(task)
    samples = sorted([*selection.tuning, *selection.held_out], key=lambda it: (len(it.where), it.where))

    rows = Rows(compared=0, changed=[])
    for sample in progress.track(samples, "running both releases"):
        given, options = _given(sample, task), second.example_options
        if isinstance(sample.input, Candidates):
            options = {"candidate_labels": str(sample.input.second).split("\n")}
        else:
            rows.options = options
        answers = [] if given is None else [_answer(model, given, options) for model in (first, second)]
        if all(isinstance(answer, Exception) for answer in answers):
            rows.skipped += 1
            continue
        rows.compared += 1
        if change := _change(*answers):
            has_class = isinstance(second, Classifier) and isinstance(sample.label, int)
            label = task.head.labels[sample.label] if has_class else None
            rows.changed.append(ChangedRow(where=sample.where, input=_shown(given), label=label, **change))
    if not rows.compared:
        cause = f" {first_line(answers[0])}." if answers else ""
        raise BadInput(f"Neither release takes any of the rows in {asked.data}.{cause} {WITHOUT_DATA}")
    rows.changed.sort(key=lambda row: -(row.moved or 0))
    return rows


def _predictor(release: OpenRelease, asked: Settings, scratch: Path) -> Predictor:
    manifest = release.manifest
    if "code" in manifest.fingerprints or "part" in manifest.settings:
        raise BadInput(f"{release.name} takes tensors, and not raw rows. {WITHOUT_DATA}")
    folder = own = release.fetch(scratch / "files")
    if not (folder / SETTINGS_FILE).exists():
        own = _with_predictor(release, folder, asked, scratch / "companions")
    settings = read_json(own / SETTINGS_FILE)
    if settings.get("own_code"):
        raise BadInput(
            f"{release.name} has a tokenizer or processor of its own code, which is not run. {WITHOUT_DATA}"
        )
    with blaming_input(f"{release.name} does not load", f"`onnxship verify` checks it. {WITHOUT_DATA}"):
        files = {it.name: folder / it.recommended for it in manifest.graphs if it.name in settings["graphs"]}
        return open_predictor(own, files=files, threads=asked.threads)


def _with_predictor(release: OpenRelease, folder: Path, asked: Settings, copy: Path) -> Path:
    """For a release from before predict.py: its small files, beside the settings that it would get today."""
    from onnxship.export.prediction.files import write_settings_afterwards

    for name in companion_files(list_folder(folder), read_modules(folder)):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, copy / name)
    task = _task(copy, release.manifest, asked)
    if isinstance(task.head, Generative):
        raise BadInput(
            f"{release.name} is older than predict.py, and so does not say how to generate. {WITHOUT_DATA}"
        )
    write_settings_afterwards(task, release.manifest.graphs[0].name, copy)
    return copy


def _task(folder: Path, manifest: Manifest, asked: Settings) -> HubTask:
    recorded = {"max_length": manifest.max_length} | manifest.settings
    shapes = {name: recorded[name] for name in recorded.keys() & {"target", "max_length"}}
    own = asked.model_dump(exclude_unset=True) | shapes | {"source": folder, "task": manifest.task}
    settings = Settings.parse(own)
    return open_task(UserFiles.of(settings, folder), TaskSettings.of(settings))


def _given(sample: Sample[Any], task: HubTask) -> Any:
    """The gate's own check leaves out large pictures and long clips, which count here."""
    given = sample.input.file if isinstance(sample.input, DeepPicture) else sample.input
    return given if isinstance(given, File) else task.reader.as_given(sample)


def _answer(model: Predictor, given: Any, options: Mapping[str, Any]) -> Any:
    """A text where the answer can be put into words. Otherwise its numbers, or why there is none."""
    every_label = {"top_k": None} if isinstance(model, Classifier) else {}
    with tolerated("Answering a row") as outcome:
        answer = as_json(model(given, **options, **every_label))
    if outcome.error:
        return outcome.error
    if isinstance(model, Classifier) and model.activation == "sigmoid" and len(answer) > 1:
        return ", ".join(sorted(it["label"] for it in answer if it["score"] > 0.5)) or "no label"
    if isinstance(model, Classifier) and model.activation != "softmax":
        return {it["label"]: it["score"] for it in answer}
    return answer if (words := _in_words(answer)) is None else words


def _in_words(answer: Any) -> str | None:
    """Without the scores, which always differ a little."""
    match answer:
        case {"text": text} | {"generated_text": text} | {"answer": text}:
            return text
        case []:
            return "nothing"
        case [{"mask": _}, *_]:
            return None
        case [{"box": _}, *_]:
            counts = Counter(found["label"] for found in answer)
            return ", ".join(f"{count} {label}" for label, count in sorted(counts.items()))
        case [{"word": _}, *_]:
            return ", ".join(f"{it['word']} ({it.get('entity_group') or it['label']})" for it in answer)
        case [{"label": best} | {"token_str": best}, *_]:
            return best
        case [[{"token_str": _}, *_], *_]:
            return ", ".join(ranking[0]["token_str"] for ranking in answer)
    return None


def _change(a: Any, b: Any) -> dict[str, Any] | None:
    first, second = map(_said, (a, b))
    if first is not None or second is not None:
        return None if first == second else {"a": first, "b": second}
    found = difference(a, b)
    if found.same and (found.error or 0) <= RMS_TOLERANCE:
        return None
    return {"a": _scores(a), "b": _scores(b), "moved": found.error}


def _said(answer: Any) -> str | None:
    if isinstance(answer, Exception):
        return f"no answer: {first_line(answer)}"
    return answer if isinstance(answer, str) else None


def _scores(answer: Any) -> str | None:
    is_scores = isinstance(answer, dict) and all(isinstance(it, float) for it in answer.values())
    return ", ".join(f"{answer[label]:.4g}" for label in sorted(answer)) if is_scores else None


def _shown(given: Any) -> str:
    if isinstance(given, str | Path):
        return str(given)
    if isinstance(given, bytes):
        return "a file in the data"
    return json.dumps(given, ensure_ascii=False, default=lambda _: "a file")
