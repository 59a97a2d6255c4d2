"""Choosing rows, and keeping those that tune a recipe apart from those that judge it."""

import posixpath
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import xxhash
from pydantic_core import to_json

from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_value
from onnxship.core.manifest import Evidence
from onnxship.core.tensors import Tensors
from onnxship.data import builtin
from onnxship.data.loading import read_rows
from onnxship.data.reading import Reading
from onnxship.data.row import Row, Unusable
from onnxship.gate.cases import MOST_TUNING_ROWS, TUNING_SHARE
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.picture import settle_pictures
from onnxship.pipelines.readers.text import Text

FEWEST_TO_SPLIT = 8
TEXT_COLUMNS = ("text", "text_pair", "question", "context")
Samples = list[Sample[Any]]


@dataclass(frozen=True)
class Selection:
    """All that one pass over the data found. It can be pickled, and needs nothing more of the task."""

    tuning: Samples
    held_out: Samples
    evidence: Evidence
    notes: tuple[str, ...] = ()
    """What a reader must know about the rows. Notes are published, so they quote no row."""
    as_drawn: Samples = field(default_factory=list)
    """The held-out rows before `without_repeats`. Test vectors come from these, and must not change."""
    unknown_labels: int = 0
    """How many of the data's labels are not among the model's."""
    columns: dict[str, str] = field(default_factory=dict)
    """The data's column for each name that the task reads."""
    examined: Samples = field(default_factory=list)
    """Every row that was drawn, with those that then turned out to be duplicates."""


def select_samples(task: HubTask) -> Selection:
    """The same rows for the same content and seed, in whatever order the data has them."""
    settings, data, reader, head = task.settings, task.files.data, task.reader, task.head
    reading = Reading(reader.columns, head.truths, settings.columns, whole_rows=bool(task.files.preprocess))
    rows = read_rows(data, reading) if data else reader.builtin_rows()
    most = min(settings.max_samples, head.most_samples or sys.maxsize)
    drawn, offered = _draw(_usable(task, rows, reading), most, settings.seed, data or builtin.SAMPLES)
    if not offered:
        raise BadInput(f"{data} has no rows. Put samples in it, or leave out --data.")
    classes = head.classes
    classes.check_numbering(data)

    by_content: dict[str, Sample[Any]] = {}
    copies = 0
    for sample, count in drawn:
        content = reader.content_hash(sample)
        head.check_label(sample)
        by_content[content] = _preferred(by_content.get(content, sample), sample)
        copies += count
    reading.skip("duplicates of the rows that were used", copies - len(by_content))
    ordered = sorted(by_content.items())
    if settings.seed:
        ordered.sort(key=lambda item: hash_value([settings.seed, item[0]]))

    tuning, held_out = _split(settle_pictures([sample for _, sample in ordered], reading), reading)
    more = [] if data else list(_usable(task, head.reader.more_builtin_rows(), reading))
    more.sort(key=lambda sample: hash_value([settings.seed, raw_texts(sample)]))
    more_tuning, more_held_out = _split(more[: most - len(ordered)], reading)
    tuning, held_out = tuning + more_tuning, held_out + more_held_out
    evidence = Evidence(
        builtin=data is None,
        fingerprint=hash_value([(content, sample.label) for content, sample in ordered]),
        rows=offered + len(more),
        tuning=len(tuning),
        held_out=len(held_out),
        synthetic=data is None and reader.modality != "text",
        has_more=offered > copies,
        capped=most == head.most_samples and offered >= most,
    )
    notes = (*reading.notes, *sorted(classes.notes)) if data else ()
    del head.classes  # Another pass counts anew.
    unknown, examined = classes.unknown.total(), [sample for sample, _ in drawn]
    return Selection(tuning, held_out, evidence, notes, held_out, unknown, reading.bound, examined)


def without_repeats(
    selection: Selection, encode_row: Callable[[Sample[Any]], tuple[Encoded, Any]]
) -> Selection:
    """One row for each input as the model sees it. Its notes are only those that this adds.

    Rows that differ can be the same input, as are texts in a script that the tokenizer does not know.
    """
    samples = [*selection.tuning, *selection.held_out]
    by_input: dict[str, Sample[Any]] = {}
    for sample in progress.track(samples, "preparing the samples"):
        digest = input_digest(encode_row(sample)[0].tensors)
        by_input[digest] = _preferred(by_input.get(digest, sample), sample)
    if len(by_input) == len(samples):
        return replace(selection, notes=())
    reading = Reading()
    reading.skip("rows that give the model the same input as another", len(samples) - len(by_input))
    tuning, held_out = _split([by_input[digest] for digest in sorted(by_input)], reading)
    evidence = selection.evidence.model_copy(update={"tuning": len(tuning), "held_out": len(held_out)})
    return replace(selection, tuning=tuning, held_out=held_out, evidence=evidence, notes=tuple(reading.notes))


def input_digest(tensors: Tensors) -> str:
    digest = xxhash.xxh3_128()
    for array in tensors.values():
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()


def builtin_samples(task: HubTask, selection: Selection) -> Samples:
    """Samples that may be published. `selection` is that of the user's data, if there is any."""
    if task.files.data is None:
        return selection.as_drawn
    files = task.files.model_copy(update={"data": None})
    settings = task.settings.model_copy(update={"columns": {}, "seed": 0, "max_samples": sys.maxsize})
    with suppress(BadInput):  # The user's own preprocessing may need columns that ours lack.
        return select_samples(task.reopened(files, settings)).held_out
    return []


def raw_texts(sample: Sample[Any]) -> dict[str, str]:
    """The texts that the tensors were made from."""
    if isinstance(sample.input, Text):
        return sample.input.raw
    values = sample.input if isinstance(sample.input, dict) else {}
    return {name: values[name] for name in TEXT_COLUMNS if isinstance(values.get(name), str)}


def _split(samples: Samples, reading: Reading) -> tuple[Samples, Samples]:
    """The tuning and the held-out rows. Pairs that share a text go to the same side."""
    wanted = min(len(samples) // TUNING_SHARE, MOST_TUNING_ROWS) if len(samples) >= FEWEST_TO_SPLIT else 0
    chosen: set[int] = set()
    groups = _linked_by_texts(samples)
    for group in groups:
        if len(chosen) + len(group) <= wanted:
            chosen.update(group)
    if len(chosen) < wanted / 2:
        chosen |= min((group for group in groups if group - chosen), key=len)
        if len(chosen) > len(samples) / 2:
            chosen = set(range(wanted))
            reading.note(
                "Most rows are linked by the texts that they share, so some texts both tune and judge."
            )
        reading.skip("rows that share a text with the tuning rows", len(chosen) - wanted)
    held_out = [sample for number, sample in enumerate(samples) if number not in chosen]
    return [samples[number] for number in sorted(chosen)[:wanted]], held_out


def _linked_by_texts(samples: Samples) -> list[set[int]]:
    """Groups of the samples' indices, such that no text is in two groups."""
    group_of = {number: {number} for number in range(len(samples))}
    first_with: dict[str, int] = {}
    for number, sample in enumerate(samples):
        for text in raw_texts(sample).values():
            small, large = sorted((group_of[number], group_of[first_with.setdefault(text, number)]), key=len)
            if small is not large:
                large |= small
                group_of |= dict.fromkeys(small, large)
    return list({id(group): group for group in group_of.values()}.values())


def _usable(task: HubTask, rows: Iterable[Row], reading: Reading) -> Iterator[Sample[Any]]:
    first_skipped, any_usable = None, False
    for row in rows:
        try:
            sample = task.read(row)
        except Unusable as unusable:
            first_skipped = first_skipped or unusable
            reading.skip("rows whose input is empty or is not valid text")
        else:
            any_usable = True
            yield sample
    if first_skipped and not any_usable:
        raise BadInput(f"{first_skipped} No other row can be used either. Check the data, and --columns.")


def _draw(
    samples: Iterable[Sample[Any]], most: int, seed: int, data: Path
) -> tuple[list[tuple[Sample[Any], int]], int]:
    """The inputs with the lowest hashes, each with how often the data has it, and the number of all rows.

    That is a fair draw in flat memory, and the same one whatever the data's order and its place.
    """
    root = data if data.is_dir() else data.parent
    kept: dict[int, tuple[Sample[Any], int]] = {}
    offered, highest = 0, float("inf")
    for sample in samples:
        offered += 1
        if (key := xxhash.xxh3_128_intdigest(_drawn_by(sample.input, root), seed)) <= highest:
            earlier, copies = kept.get(key, (sample, 0))
            kept[key] = _preferred(earlier, sample), copies + 1
            if len(kept) > 2 * most:
                kept = dict(sorted(kept.items())[:most])
                highest = max(kept)
    return [kept[key] for key in sorted(kept)[:most]], offered


def _drawn_by(given: object, root: Path) -> bytes:
    """Files are drawn by name, so that only the chosen ones are read."""
    if isinstance(given, Path):
        name = (given.relative_to(root) if given.is_relative_to(root) else given).as_posix()
        return posixpath.normpath(name).encode(errors="backslashreplace")
    if isinstance(given, bytes):
        return given
    # Any other input may name files too, and the draw must not depend on where the data lies.
    written = to_json(given, bytes_mode="base64", fallback=lambda array: array.tobytes())
    return written if isinstance(given, Text) else written.replace(f"{root.absolute()}/".encode(), b"")


def _preferred(first: Sample[Any], second: Sample[Any]) -> Sample[Any]:
    """Of two rows with one input, the labelled one, and the same one whichever came first."""
    return min(first, second, key=lambda sample: (sample.label is None, repr(sample.label)))
