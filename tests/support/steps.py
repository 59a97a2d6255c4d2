"""The steps as plain calls in this process, without Prefect."""

import json
from dataclasses import dataclass
from functools import cached_property

from onnxship.settings import Settings
from onnxship.steps.export import export
from onnxship.steps.graph_optimize import graph_optimize
from onnxship.steps.load_checkpoint import load_checkpoint
from onnxship.steps.quantize import quantize
from onnxship.steps.verify import verify

# Random weights put many rows right on a class boundary. Tests that are not about the budget use this one.
ANY_AGREEMENT = {"agreement": 0.6, "minority_agreement": 0.5}


@dataclass
class Steps:
    """Each step runs when its result is first asked for."""

    settings: Settings

    @classmethod
    def of(cls, source, **options):
        return cls(Settings.parse({"source": source, **options}))

    @cached_property
    def checkpoint(self):
        return load_checkpoint(self.settings)

    @cached_property
    def exported(self):
        return export(self.checkpoint, self.settings)

    @cached_property
    def optimized(self):
        return graph_optimize(self.exported, self.settings)

    @cached_property
    def candidates(self):
        return quantize(self.exported, self.optimized, self.settings)

    @cached_property
    def verified(self):
        return verify(self.exported, self.optimized, self.candidates, self.settings)

    def verdict(self, variant):
        return next(verdict for verdict in self.verified.verdicts if verdict.variant == variant)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path
