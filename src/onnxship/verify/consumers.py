"""Whether the target's own library, such as transformers.js, gives the right answers from raw input.

The graphs have been through the gate in its runtime, so this judges what lies around them: its tokenizer,
processor and decoding. The fp32 files show that sharply, and are tried even if they are not released. No
finding leaves a file out, since ONNX Runtime Web runs it without the library.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import median

from onnxship.core.errors import first_line, tolerated
from onnxship.core.hashing import checksum, checksum_of_graph
from onnxship.core.manifest import PREDICTOR, VECTORS, ConsumerVerdict, Verdict
from onnxship.core.model_files import list_folder
from onnxship.core.store import remembered
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.answers import Difference, RawVector, as_json
from onnxship.gate.distance import RMS_TOLERANCE
from onnxship.runtimes.consumer import Consumer, DoesNotLoad, Reply
from onnxship.runtimes.lineup import lineup
from onnxship.runtimes.runner import Runner
from onnxship.verify.raw_input import LEAST_LOSSY_TOLERANCE, RawVectors, open_predictor
from onnxship.verify.record import VerifySettings
from onnxship.verify.vectors import read_vectors

NO_EXAMPLE = "onnxship has no example of this task for it"


@dataclass
class ConsumerCheck:
    exported: Export
    staged: Path
    verdicts: Sequence[Verdict]
    settings: VerifySettings

    def of_each_variant(self) -> list[ConsumerVerdict]:
        found: list[ConsumerVerdict] = []
        for variant in VARIANTS:
            files = [it for it in self.verdicts if it.variant == variant and it.graph in self._graphs]
            if all(it.passed if variant == "fp32" else it.released for it in files):
                found += self.of_set(files, found)
        return found

    def of_set(self, files: Sequence[Verdict], earlier: Sequence[ConsumerVerdict]) -> list[ConsumerVerdict]:
        """One for each consumer, if the files give an answer. `earlier` has the fp32 files' verdicts."""
        if {it.graph for it in files} != set(self._graphs):
            return []
        plain = [it for it in self.verdicts if it.variant == "fp32" and it.graph in self._graphs]
        on_plain = {it.runner: it for it in earlier if it.files == [verdict.file for verdict in plain]}
        found = []
        for runner, consumer in self._consumers():
            # Where the runtime is at fault, the fp32 files show nothing of the library.
            exact = None if any(it.failed_in(runner.key) for it in plain) else on_plain.get(runner.key)
            if all(consumer.loads(it.variant) for it in files):
                found.append(self._judge(runner, consumer, files, exact))
        return found

    def _consumers(self) -> Iterator[tuple[Runner, Consumer]]:
        target = self.settings.target
        if target.library:
            runners = lineup(target, self.settings.machine, self.settings.runner).values()
            yield from ((runner, runner.consumer) for runner in runners if runner.consumer)

    def _judge(
        self, runner: Runner, consumer: Consumer, files: Sequence[Verdict], exact: ConsumerVerdict | None
    ) -> ConsumerVerdict:
        names = [it.file for it in files]
        verdict = ConsumerVerdict(name=consumer.name, runner=runner.key, files=names, outcome="not run")
        if runner.key not in self.settings.runners:
            return verdict
        variants, vectors = {it.graph: it.variant for it in files}, self._vectors
        example = consumer.example(self.staged, self.exported.task, variants, vectors[0]) if vectors else None
        if example is None:
            return verdict.model_copy(update={"reason": NO_EXAMPLE})
        beside = [it for it in list_folder(self.staged) if it != VECTORS]
        graphs = [checksum_of_graph(self.staged / name) for name in names]
        key = [graphs, {it: checksum(self.staged / it) for it in beside}, example, vectors]
        ask = partial(consumer.ask, self.staged, example, vectors)
        try:
            replies = remembered([key, self.settings.key_of(runner)], ask, force=self.settings.force)
        except DoesNotLoad as error:
            return verdict.model_copy(update={"outcome": "does not load", "reason": first_line(error)})
        lossy = [variant for variant in variants.values() if VARIANTS[variant].lossy]
        limits = (self._published.tolerances.get(variant, LEAST_LOSSY_TOLERANCE) for variant in lossy)
        verdict.example = example
        return decided(verdict, vectors, replies, max(limits, default=RMS_TOLERANCE), exact)

    @cached_property
    def _graphs(self) -> list[str]:
        return self.exported.pipeline.graphs_for(self.exported.graphs[0].name)

    @cached_property
    def _published(self) -> RawVectors:
        return read_vectors((self.staged / VECTORS).read_bytes()).from_raw_input

    @cached_property
    def _vectors(self) -> list[RawVector]:
        """Where the library gave only outputs, predict.py has been held to those, and gives the answer."""
        vectors, model = [], None
        for vector in self._published.vectors:
            if vector.call == "answer":
                vectors.append(vector)
                continue
            with tolerated(f"Answering {vector.what}"):  # It refuses some, such as an empty context.
                files = {graph: VARIANTS["fp32"].file(graph) for graph in self._graphs}
                model = model or open_predictor(self.staged, files=files, threads=1)
                expected = as_json(model(vector.given, **vector.options))
                vectors.append(vector.model_copy(update={"expected": expected, "library": PREDICTOR}))
        return vectors


def decided(
    verdict: ConsumerVerdict,
    vectors: Sequence[RawVector],
    replies: Sequence[Reply | None],
    limit: float,
    exact: ConsumerVerdict | None,
) -> ConsumerVerdict:
    """`exact` is the verdict on the fp32 files, if these are others. Its faults may hide in their noise."""
    asked = [(vector, reply) for vector, reply in zip(vectors, replies, strict=True) if reply]
    ordinary = [reply for vector, reply in asked if not vector.awkward]
    differs_on = [vector.what for vector, reply in asked if not _is_right(reply.difference, limit)]
    reason = next((reply.failure for reply in ordinary if reply.failure), None)
    telling = [reply.but_for_resizing for reply in ordinary]
    if exact and exact.inputs:
        is_fit = exact.is_usable and median(_errors(telling) or [0]) <= limit
        differs_on, reason = [*differs_on, *exact.differs_on], reason or exact.reason
    else:
        is_fit = bool(telling) and all(_is_right(it, limit) for it in telling)
    outcome = "failed" if reason or not is_fit else "differs" if differs_on else "passed"
    found = {
        "outcome": outcome,
        "reason": reason,
        "against": " and ".join(dict.fromkeys(vector.library for vector, _ in asked)),
        "inputs": len(asked),
        "differs_on": list(dict.fromkeys(differs_on)),
        "answer_error": max(_errors([reply.difference for _, reply in asked]), default=None),
    }
    return verdict.model_copy(update=found)


def _is_right(found: Difference, limit: float) -> bool:
    return found.same and (found.error or 0) <= limit


def _errors(found: Sequence[Difference]) -> list[float]:
    return [it.error for it in found if it.error is not None]
