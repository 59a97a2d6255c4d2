"""Run each live file once on today's rows, to see whether the new release answers worse or otherwise."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from onnxship.core import progress
from onnxship.core.errors import BadInput, first_line, tolerated
from onnxship.core.machine import take_turn
from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array
from onnxship.core.variants import VARIANTS
from onnxship.gate import wording
from onnxship.gate.budget import Budget, drop_figure
from onnxship.gate.distance import RMS_TOLERANCE
from onnxship.gate.measures.classes import TopChoice
from onnxship.gate.measures.embeddings import COSINE_LIMITS, cosine, cosine_figures
from onnxship.publish.identity import CHECKPOINT, Answers, files_in, is_within
from onnxship.publish.live_rows import Answer, Rows
from onnxship.publish.pair import Change, LiveFile, Metrics, ReleasePair

EMBEDDERS = ("feature-extraction", "sentence-similarity", "audio-xvector", "zero-shot-image-classification")
# Where both sides are PyTorch's answers, only rounding parts them when the model is the same.
ROUNDING = 1e-3
# The gate held the live file to its tolerance on other rows, and perhaps on another CPU.
FLOAT_NOISE = 3 * RMS_TOLERANCE
EMBED_AGAIN = "Embed stored items again before comparing them with new ones."
# A pattern among the classes counts from so many rows on, and if it holds for this share of them.
FEWEST_ROWS, MOST = 3, 0.8

Sides = Iterable[tuple[Answer, Answer]]
"""A live file's answer to each row, beside the new checkpoint's in PyTorch. It can be read once."""
Likeness = Callable[[LiveFile, Sides, Rows], Change | None]
"""Whether the new checkpoint answers as a live file does, in a way that a metric on labels cannot tell."""


def changed_answers(pair: ReleasePair) -> Iterator[Change]:
    """With labels, every file is scored. The most exact one stands for the live model's answers."""
    is_embedder = pair.new.task.endswith(EMBEDDERS)
    shift = _shift_in_test_vectors(pair) if is_embedder and pair.live.manifest else None
    is_other_model = pair.differ_in(*CHECKPOINT) or (is_embedder and pair.differ_in("files", "max_length"))
    for graph in (graph.name for graph in pair.new.graphs):
        # Graphs that answer together, as an encoder and its decoder do, are tried with the last of them.
        if pair.exported.pipeline.graphs_for(graph)[-1] != graph:
            continue
        files = [file for file in pair.files if file.graph.name == graph and not pair.is_unchanged(file)]
        # A file that the manifest does not describe need not have been made of the live checkpoint.
        others = [file for file in files if is_other_model or file.record is None]
        others.sort(key=lambda file: (VARIANTS[file.variant].lossy, VARIANTS[file.variant].four_bit))
        rows = Rows(pair, graph)
        for file in files:
            check = _likeness(pair, file) if file in others[:1] and not shift else None
            if check or file.has_labels:
                yield from _try_file(file, rows, check)
    if shift:
        yield shift


def _likeness(pair: ReleasePair, file: LiveFile) -> Likeness | None:
    if pair.new.task.endswith(EMBEDDERS):
        return _embedding_space
    if not file.has_labels and (file.record is None or file.recorded):
        return _same_answers
    has_classes = isinstance(pair.exported.pipeline.measures[file.graph.name], TopChoice)
    if pair.new.evidence.builtin or not has_classes:
        return None
    if file.has_labels:  # The classes of our own file have names, which are compared.
        return None if file.record else _order_of_classes
    return _variety_of_classes


def _try_file(file: LiveFile, rows: Rows, check: Likeness | None) -> Iterator[Change]:
    pair, unlike = rows.pair, None
    # The destination's faults come before the block, in which any error is one of the live files.
    models = pair.fetch(file)
    progress.report(f"running the live {file.path} on today's rows")
    with take_turn(alone=False), tolerated(f"Running the live {file.path}") as outcome:
        try:
            run = rows.run_live(models)
            if check:
                unlike = check(file, zip(run, rows.answers_of_pytorch(), strict=True), rows)
            before = run.metrics() if file.has_labels else {}
        except BadInput as refusal:  # Its advice is about a checkpoint.
            raise ValueError(first_line(refusal).partition(". ")[0]) from refusal
    if outcome.error:
        text = f"The live {file.path} does not run on today's rows, so the two cannot be compared."
        cause = outcome.cause.replace(f"{pair.live_folder}/", "").replace(str(pair.live_folder), "it")
        # The live manifest's figures stand in on the same rows. The same checkpoint needs none.
        was = pair.live.manifest
        before = file.recorded if was and was.evidence.fingerprint == pair.new.evidence.fingerprint else {}
        is_same = file.record and not pair.differ_in(*CHECKPOINT)
        if (file.has_labels and not (before or is_same)) or check is _same_answers:
            yield Change("metric", text, f"The cause: {cause}.")
        if check is _embedding_space and not unlike:
            unlike = Change("embeddings", f"{text} {EMBED_AGAIN}", f"The cause: {cause}.")
    if file.has_labels:
        yield from _falls(file, rows, before)
    if unlike:
        yield unlike


def _falls(file: LiveFile, rows: Rows, before: Metrics) -> Iterator[Change]:
    """Where the live file cannot be fed as it was, the figures in its manifest must be reached too."""
    recorded = file.recorded if rows.may_misfeed_live else {}
    if not (before or recorded):
        return
    with take_turn(alone=False):
        after = rows.run_new(rows.pair.successors(file)).metrics()
    variant = next(verdict.variant for verdict in file.graph.variants if verdict.file == file.successor)
    budget = Budget({}, rows.pair.settings.budget, variant)
    for name, now in after.items():
        fall = _fall(file, before.get(name), now, budget, "on the same")
        if fall := fall or _fall(file, recorded.get(name), now, budget, "as it was recorded, and now on"):
            yield fall


def _fall(file: LiveFile, was: Figure | None, now: Figure, budget: Budget, rows_are: str) -> Change | None:
    if was is None or was.value is None or now.value is None:
        return None
    if (drop := budget.bind(drop_figure(now, was.value))).passed:
        return None
    new = "" if file.successor == file.path else f" in {file.successor}"
    return Change(
        "metric",
        f"{now.name} of {file.path} went from {wording.number(now, was.value)} to "
        f"{wording.number(now, now.value)}{new} {rows_are} {now.count} {now.unit}, "
        f"and metric_drop must be {wording.limit(drop)}.",
    )


def _same_answers(file: LiveFile, sides: Sides, rows: Rows) -> Change | None:
    """Without labels, only a model that answers as the live one does is known to be no worse."""
    seen = [rows.measure.observe(new.outputs, live.outputs, new.truth) for live, new in sides]
    variant = file.variant if VARIANTS[file.variant].lossy else "int8"
    budget = Budget(rows.measure.limits, rows.pair.settings.budget, variant)
    if (main := budget.bind(rows.measure.figures(seen)[0])).passed:
        return None
    return Change(
        "metric",
        f"The checkpoint answers otherwise than the live {file.path}: {main.name} is "
        f"{wording.number(main, main.value)} on {main.count} {main.unit}. "
        "Only labels in --data could show that it is no worse.",
    )


def _order_of_classes(file: LiveFile, sides: Sides, rows: Rows) -> Change | None:
    """Against swapped classes, the new file only seems better. So look for one class in another's place."""
    was, now = _classes(sides, rows.measure.output)
    if was.shape != now.shape:
        return None
    pairs, counts = np.unique(np.stack([was, now], axis=1)[was != now], axis=0, return_counts=True)
    for (old, new), count in zip(pairs, counts, strict=True):
        if count >= max(FEWEST_ROWS, MOST * (was == old).sum(), MOST * (now == new).sum()):
            text = f"The classes seem to be in another order than in the live {file.path}"
            return Change("labels", f"{text}: what was class {old} is now class {new}.")
    return None


def _variety_of_classes(file: LiveFile, sides: Sides, rows: Rows) -> Change | None:
    """Whether the new model gives one class throughout, where the live one often gives others."""
    was, now = _classes(sides, rows.measure.output)
    others = len(was) - np.bincount(was).max()
    if len(np.unique(now)) > 1 or others < max(FEWEST_ROWS, (1 - MOST) * len(was)):
        return None
    return Change("metric", f"The checkpoint gives all rows one class, and the live {file.path} does not.")


def _classes(sides: Sides, output: str) -> list[Array]:
    rows = ([answer.outputs[output].argmax(axis=-1).ravel() for answer in both] for both in sides)
    return [np.concatenate(side) for side in zip(*rows, strict=True)]


def _embedding_space(file: LiveFile, sides: Sides, rows: Rows) -> Change | None:
    """Whether stored vectors still fit new ones. A lossy file may differ as its budget allows."""
    main, cosines, is_close = rows.measure.output, [], True
    for live, new in sides:
        floats = [name for name, output in new.outputs.items() if output.dtype.kind == "f"]
        for name in [main] if main in new.outputs else floats:
            was, now = live.outputs[name], new.outputs[name]
            if was.shape != now.shape:
                return _other_space("vectors have another shape")
            cosines.append(cosine(was, now).ravel())
            is_close = is_close and is_within(was, now, FLOAT_NOISE)
    every = np.concatenate(cosines)
    if VARIANTS[file.variant].lossy:
        usual, _ = cosine_figures(main, every)
        is_close = Budget(COSINE_LIMITS, rows.pair.settings.budget, file.variant).bind(usual).passed
    return None if is_close else _moved(float(every.min()))


def _shift_in_test_vectors(pair: ReleasePair) -> Change | None:
    """The same question, answered without a run from the test vectors that the two releases share."""
    shared = list(Answers.of(pair.live.read).beside(Answers.of(files_in(pair.new_folder))))
    if all(is_within(was, now, ROUNDING) for was, now in shared):
        return None
    return _moved(min(float(cosine(was, now)) for was, now in shared))


def _moved(worst_cosine: float) -> Change:
    if worst_cosine > 1 - ROUNDING**2:
        return _other_space("vector has another length")
    return _other_space(f"cosine is as low as {worst_cosine:.4f}")


def _other_space(how: str) -> Change:
    return Change("embeddings", f"The embedding space changed: the same input's {how}. {EMBED_AGAIN}")
