"""The gate for a set of files of different variants, which were each judged beside other ones."""

from functools import cache

from onnxship.core.hashing import hash_value
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.settings import Settings
from onnxship.verify.file_set import FileSet
from onnxship.verify.record import Verified, VerifySettings


def verify_together(exported: Export, verified: Verified, names: list[str], settings: Settings) -> Verified:
    """Run these files, each feeding the next. With a 4-bit file among them, its budget applies."""
    own, pipeline = VerifySettings.of(settings), cache(exported.open_pipeline)
    chain = [verdict for verdict in verified.verdicts if verdict.file in names]
    files = {it.graph: verified.folder / it.file for it in chain}
    last, title = chain[-1].graph, " with ".join(file.name for file in files.values())
    variants = [it.variant for it in reversed(chain)]
    lossiest = max(variants, key=lambda name: (VARIANTS[name].lossy, VARIANTS[name].four_bit))
    findings = (
        FileSet(files, runner, exported, pipeline, own).judge(last, lossiest, title, end_to_end=True)
        for runner in own.required_runners
    )
    worst = min(findings, key=lambda finding: ("failed", "unproven", "passed").index(finding.outcome))
    is_worse = worst.outcome == "unproven" and all(verdict.passed for verdict in chain)
    together = verified.together | {" ".join(names): None if worst.reason or is_worse else worst.figures}
    return verified.model_copy(update={"together": together, "digest": hash_value([verified.digest, names])})
