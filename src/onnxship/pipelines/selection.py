"""Choosing rows, and keeping those that tune a recipe apart from those that judge it."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import xxhash

from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_value
from onnxship.core.manifest import Evidence
from onnxship.core.tensors import Tensors
from onnxship.data import builtin
from onnxship.data.labels import LabelMatcher
from onnxship.data.loading import read_rows
from onnxship.data.reading import Reading
from onnxship.data.row import Row, Unusable
from onnxship.gate.cases import MOST_TUNING_ROWS, TUNING_SHARE
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.draw import Draw, preferred
from onnxship.pipelines.picture_set import settle_pictures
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


def select_samples(task: HubTask) -> Selection:
    """The same rows for the same content and seed, in whatever order the data has them."""
    settings, data, reader, head = task.settings, task.files.data, task.reader, task.head
    classes = task.new_matcher()
    reading = Reading(reader.columns, head.truths, settings.columns, whole_rows=bool(task.files.preprocess))
    rows = read_rows(data, reading) if data else reader.builtin_rows()
    most = min(settings.max_samples, head.most_samples or sys.maxsize)
    draw = Draw(most, settings.seed, data or builtin.SAMPLES)
    for sample in _usable(task, rows, reading, classes):
        draw.offer(sample)
    if not draw.offered:
        raise BadInput(f"{data} has no rows. Put samples in it, or leave out --data.")
    classes.check_numbering(data)

    by_content: dict[str, Sample[Any]] = {}
    copies = 0
    for sample, count in draw.result():
        content = reader.content_hash(sample)
        head.check_label(sample)
        by_content[content] = preferred(by_content.get(content, sample), sample)
        copies += count
    reading.skip("duplicates of the rows that were used", copies - len(by_content))
    ordered = sorted(by_content.items())
    if settings.seed:
        ordered.sort(key=lambda item: hash_value([settings.seed, item[0]]))

    tuning, held_out = _split(settle_pictures([sample for _, sample in ordered], reading), reading)
    more = [] if data else list(_usable(task, reader.more_builtin_rows(), reading, classes))
    more.sort(key=lambda sample: hash_value([settings.seed, raw_texts(sample)]))
    more_tuning, more_held_out = _split(more[: draw.most - len(ordered)], reading)
    tuning, held_out = tuning + more_tuning, held_out + more_held_out
    evidence = Evidence(
        builtin=data is None,
        fingerprint=hash_value([(content, sample.label) for content, sample in ordered]),
        rows=draw.offered + len(more),
        tuning=len(tuning),
        held_out=len(held_out),
        synthetic=data is None and reader.modality != "text",
        has_more=draw.offered > copies,
        capped=draw.most == head.most_samples and draw.offered >= draw.most,
    )
    notes = (*reading.notes, *sorted(classes.notes)) if data else ()
    return Selection(tuning, held_out, evidence, notes, held_out, classes.unknown.total())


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
        by_input[digest] = preferred(by_input.get(digest, sample), sample)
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
    groups = list(_linked_by_texts(samples))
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


def _linked_by_texts(samples: Samples) -> Iterator[set[int]]:
    """Groups of the samples' indices, such that no text is in two groups."""
    texts, holders = [raw_texts(sample).values() for sample in samples], defaultdict(set)
    for number, own in enumerate(texts):
        for text in own:
            holders[text].add(number)
    left = set(range(len(samples)))
    for first in range(len(samples)):
        group, added = set[int](), {first} & left
        while added:
            group |= added
            shared = (text for number in added for text in texts[number])
            added = {other for text in shared for other in holders.pop(text, ())} - group
        left -= group
        yield group


def _usable(
    task: HubTask, rows: Iterable[Row], reading: Reading, classes: LabelMatcher
) -> Iterator[Sample[Any]]:
    first_skipped, any_usable = None, False
    for row in rows:
        try:
            sample = task.read(row, classes)
        except Unusable as unusable:
            first_skipped = first_skipped or unusable
            reading.skip("rows whose input is empty or is not valid text")
        else:
            any_usable = True
            yield sample
    if first_skipped and not any_usable:
        raise BadInput(f"{first_skipped} No other row can be used either. Check the data, and --columns.")
