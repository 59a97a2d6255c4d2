"""One graph's quantizer, behind the store. It is opened only for what no earlier run has worked out."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from onnxship.core.hashing import hash_value
from onnxship.core.store import cached, remembered, remove
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.cases import split_tuning
from onnxship.optimize.record import Optimized
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.record import Built, NotApplicable, QuantizeSettings

if TYPE_CHECKING:
    from onnxship.quantize.recipes.quantizer import Quantizer

T = TypeVar("T")


class Workbench:
    def __init__(
        self, exported: Export, optimized: Optimized, graph: str, settings: QuantizeSettings, scratch: Path
    ) -> None:
        self.graph, self.optimized, self.settings, self._scratch = graph, optimized, settings, scratch
        self.pipeline, self.open_pipeline = exported.pipeline, cache(exported.open_pipeline)
        self.cases = exported.cases(graph)
        self._rows, self.scoring_rows = self.cases.calibrating(), split_tuning(self.cases.paths("tuning"))[1]
        self.saliency_file = exported.saliency_in(exported.folder, graph)
        self._pruned: dict[float, Quantizer] = {}
        self._origin = [exported.digest, optimized.digest, graph, settings.model_dump(include={"target"})]
        self._known: dict[str, Any] = {}
        self.check_time: Callable[[], None] = lambda: None
        """The quantizer calls it between slow steps."""

    @cached_property
    def quantizer(self) -> Quantizer:
        return self._open(self.optimized.working(self.graph), self._scratch)

    def quantizer_for(self, plan: Plan) -> Quantizer:
        """A pruned graph has one of its own. Only the last is kept, since each copies the weights."""
        from onnxship.quantize.recipes.pruning import prune

        if (share := plan.neurons) == 1:
            return self.quantizer
        if share not in self._pruned:
            self._pruned.clear()
            remove(folder := self._scratch / "pruned")
            whole, threads = self.optimized.working(self.graph), self.settings.machine.threads
            cases = self.cases.calibrating()
            prune(whole, folder / "working", share, self.saliency_file, cases, threads, self.check_time)
            self._pruned[share] = self._open(folder / "working", folder)
        return self._pruned[share]

    def _open(self, working: Path, folder: Path) -> Quantizer:
        from onnxship.quantize.recipes.quantizer import Quantizer

        threads = self.settings.machine.threads
        quantizer = Quantizer(working, folder / "quantizer", self._rows, threads, self.settings.target)
        quantizer.check_time = lambda: self.check_time()
        return quantizer

    @property
    def _key(self) -> list[object]:
        """All that a file depends on, apart from its plan."""
        return [self._origin, len(self._rows)]

    @property
    def may_be_static(self) -> bool:
        """Static convolutions can be wrong on WebGPU, so they need a browser that would show it."""
        gpu_unchecked = any(it.missing and not it.required for it in self.settings.runtimes)
        return bool(self.scoring_rows) and not gpu_unchecked

    def remembered(self, inputs: object, measure: Callable[[], T]) -> T:
        """`measure()`, or what it gave before for this graph and these `inputs`. They never hold a budget."""
        if (key := hash_value([self._key, inputs])) not in self._known:
            self._known[key] = remembered(key, measure, force=self.settings.force)
        return self._known[key]

    def ask(self, question: Callable[..., T], *arguments: object) -> T:
        """`question(quantizer, *arguments)`, remembered."""
        return self.remembered([question.__name__, arguments], lambda: question(self.quantizer, *arguments))

    def passes(self, variant: str) -> dict[str, float]:
        """The exact passes that hold for the graph and suit the target, each with its least speed-up."""

        def suiting() -> dict[str, float]:
            from onnxship.optimize.exact import PASSES, suits

            holding, target = self.optimized.graphs[self.graph].passes, self.settings.target
            return {name: PASSES[name].least_speedup for name in holding if suits(name, target, variant)}

        return self.remembered(["passes", variant], suiting)

    def check_prunable(self) -> None:
        from onnxship.quantize.recipes.pruning import can_prune

        if not can_prune(self.optimized.working(self.graph), self.saliency_file):
            raise NotApplicable(
                "pruning needs an encoder in PyTorch with feed-forward layers, and tuning rows"
            )

    def built(self, variant: str, how: Plan | str) -> Built:
        def build(folder: Path) -> Built:
            path, typical = folder / VARIANTS[variant].file(self.graph), self.cases.paths("typical")
            quantizer = self.quantizer_for(how) if isinstance(how, Plan) else self.quantizer
            return Built(recipe=quantizer.write(VARIANTS[variant], how, path, typical))

        return cached(Built, [self._key, variant, how], build, force=self.settings.force, quiet=True)

    def stop_calibrating(self) -> None:
        """Do without calibration, unless it has already finished."""
        if "calibration" not in vars(self.quantizer):
            self.quantizer.rows = self._rows = []
