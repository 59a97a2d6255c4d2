"""Lay the files out as a release, and put each through the gate."""

import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import GateRefused
from onnxship.core.hashing import checksum, hash_folder, hash_value
from onnxship.core.manifest import PREDICTOR, Miss, Source, Verdict
from onnxship.core.store import run_step
from onnxship.core.variants import PRUNED, VARIANTS
from onnxship.export.record import Export
from onnxship.gate.advice import advice_lines, advise
from onnxship.gate.verdict import could_prove
from onnxship.gate.wording import too_few_rows, weak_evidence, why_unproven
from onnxship.optimize.record import Optimized
from onnxship.quantize.record import Candidate, Candidates
from onnxship.runtimes.versions import SHARED_BIAS
from onnxship.settings import Settings
from onnxship.verify.consumers import ConsumerCheck
from onnxship.verify.file_set import FileSet, read_once
from onnxship.verify.oldest import can_run_now, try_oldest_runtimes
from onnxship.verify.raw_input import RawInputCheck
from onnxship.verify.record import Verified, VerifySettings


def verify(
    checkpoint: Checkpoint,
    exported: Export,
    optimized: Optimized,
    made: Candidates,
    settings: Settings,
    kept: tuple[str, ...] = (),
) -> Verified:
    """Raises `GateRefused` if a variant that the run depends on fails, unless a search is still to come."""
    own = VerifySettings.of(settings).model_copy(update={"kept": kept})
    step = partial(run_step, Verified, _verify, checkpoint.source, exported, optimized, made, own)
    verified = step(force=settings.force)
    if can_run_now(verified.verdicts):
        verified = step(force=True)
    if not made.missed(verified.verdicts):
        _refuse_if_needed(verified.verdicts, exported, own)
    return verified


def verify_together(exported: Export, verified: Verified, names: list[str], settings: Settings) -> Verified:
    """The gate for a set of files of different variants, which were each judged beside other ones.

    Each feeds the next. With a 4-bit file among them, its budget applies.
    """
    own, pipeline = VerifySettings.of(settings), cache(exported.open_pipeline)
    chain = [verdict for verdict in verified.verdicts if verdict.file in names]
    files = {it.graph: verified.folder / it.file for it in chain}
    last, title = chain[-1].graph, " with ".join(file.name for file in files.values())
    variants = [it.variant for it in reversed(chain)]
    lossiest = max(variants, key=lambda name: (VARIANTS[name].lossy, VARIANTS[name].four_bit))
    sets = [
        FileSet(last, lossiest, files, runner, exported, pipeline, own) for runner in own.required_runners
    ]
    findings = (it.judge(title, end=last) for it in sets)
    worst = min(findings, key=lambda finding: ("failed", "unproven", "passed").index(finding.outcome))
    if not worst.reason:
        worst = RawInputCheck(exported, verified.folder).added_to(worst, sets[0])
    is_worse = worst.outcome == "unproven" and all(verdict.passed for verdict in chain)
    together = verified.together | {" ".join(names): None if worst.reason or is_worse else worst.figures}
    check, consumers = ConsumerCheck(exported, verified.folder, verified.verdicts, own), verified.consumers
    if together[" ".join(names)]:
        consumers = [*consumers, *check.of_set(chain, consumers)]
    digest = hash_value([verified.digest, names])
    return verified.model_copy(update={"together": together, "consumers": consumers, "digest": digest})


def _verify(
    staged: Path,
    source: Source,
    exported: Export,
    optimized: Optimized,
    made: Candidates,
    settings: VerifySettings,
) -> Verified:
    from onnxship.core.graph_files import append_metadata, files_of
    from onnxship.runtimes.fit import is_silently_wrong, require_release
    from onnxship.verify.verifier import Verifier, insist_on_named_limits

    shutil.copytree(Export.companions_in(exported.folder), staged, dirs_exist_ok=True)
    for folder in filter(Path.exists, (optimized.folder / "onnx", made.folder / "onnx")):
        shutil.copytree(folder, staged / "onnx", dirs_exist_ok=True)
    origin = {"task": exported.task, "source": source.name, "revision": source.revision or source.fingerprint}
    metadata = exported.facts | origin | settings.metadata

    def finish(path: Path) -> None:
        append_metadata(path, metadata)
        if read_once(is_silently_wrong, path):
            require_release(path, SHARED_BIAS)

    def delete(name: str) -> None:
        for file in files_of(staged / name):
            file.unlink()

    def in_its_place(candidate: Candidate, number: int) -> Verdict:
        """Stage another of the candidate's choices, and judge that."""
        delete(candidate.file)
        for file in files_of(candidate.choice_in(made.folder, number)):
            shutil.copyfile(file, staged / "onnx" / file.name)
        finish(staged / candidate.file)
        recipe = (candidate.recipe, *candidate.later_choices)[number]
        return verifier.verdict(candidate.model_copy(update={"recipe": recipe}))

    def judge(candidate: Candidate) -> Verdict:
        choose = _last_before_a_miss if candidate.variant == PRUNED else _second_if_first_misses
        return choose(verifier.verdict(candidate), candidate, partial(in_its_place, candidate))

    for path in staged.glob("onnx/*.onnx"):
        finish(path)
    verifier = Verifier(exported, staged, settings)
    verdicts = [
        judge(candidate)
        for graph in exported.graphs
        for candidate in (Candidate(graph=graph.name, variant="fp32"), *made.candidates)
        if candidate.graph == graph.name
    ]
    insist_on_named_limits(verdicts, exported, settings.budget)
    try_oldest_runtimes(verdicts, verifier.files)
    plain = {verdict.graph: verdict for verdict in verdicts if verdict.variant == "fp32"}
    # An fp32 file stays even if it is left out, since the others are timed against it.
    for verdict in (verdict for verdict in verdicts if verdict.reason and verdict.variant != "fp32"):
        verdict.advice = advise(verdict, plain[verdict.graph], exported.evidence, exported.tested_length)
        delete(verdict.file)
    verifier.vectors.write(staged, verdicts, settings.required_runners, verifier.raw_input.published)
    return Verified(
        verdicts=verdicts,
        runtimes=settings.runtimes,
        consumers=ConsumerCheck(exported, staged, verdicts, settings).of_each_variant(),
        metadata=metadata,
        changes=verifier.changes,
        files=hash_folder(staged, checksum),
        together={},
    )


def _second_if_first_misses(first: Verdict, candidate: Candidate, judge: Callable[[int], Verdict]) -> Verdict:
    if first.reason is None or first.recipe is None or not candidate.later_choices:
        return first
    if first.outcome == "unproven" and not could_prove(first.figures):
        return first
    return judge(1).model_copy(update={"first_choice": Miss(recipe=first.recipe.name, reason=first.reason)})


def _last_before_a_miss(verdict: Verdict, candidate: Candidate, judge: Callable[[int], Verdict]) -> Verdict:
    """Fixed-sequence testing: no rung is judged after a miss, so none gets a second chance to be lucky."""
    for number, recipe in enumerate(candidate.later_choices if verdict.passed else (), start=1):
        if not (verdict := judge(number)).passed:
            reason = verdict.reason or f"it is unproven, since {why_unproven(verdict.figures)}"
            return judge(number - 1).model_copy(update={"next_rung": Miss(recipe=recipe.name, reason=reason)})
    return verdict


def _refuse_if_needed(every: list[Verdict], exported: Export, settings: VerifySettings) -> None:
    """A run ends at a wrong fp32 file, at a named variant that is left out, and at a graph without a file."""
    left = {verdict.graph for verdict in every if verdict.released}
    wrong_exports = [it for it in every if it.reason and it.variant == "fp32" and not it.passed]

    def is_needed(verdict: Verdict) -> bool:
        named = settings.named(exported, verdict.graph)
        return verdict.variant in named if named else verdict.graph not in left

    if not (refused := [it for it in every if it.reason and (it in wrong_exports or is_needed(it))]):
        return
    remarks = []
    if wrong_exports and all(it.figures and it.figures[-1].output == PREDICTOR for it in wrong_exports):
        remarks.append(
            "The graph is right, but with the release's tokenizer, processor and config it does not answer "
            "as the model's own library does. Load those, and save them again with save_pretrained()."
        )
    elif wrong_exports:
        remarks.append("The export itself is wrong for this model. Another --opset may give a right one.")
    else:
        if not any(verdict.advice for verdict in every):
            remarks.append(
                "Ask for other --variants or, if you accept this, change --budget or the target's limits."
            )
        if any(graph.variants for graph in exported.graphs):
            remarks.append("A Graph that names its own variants ignores --variants: change them there.")
    remarks += [line for verdict in refused for line in too_few_rows(verdict, exported.evidence)]
    remarks += [*weak_evidence(exported.evidence), "Nothing was replaced or published."]
    lines = [f"The gate refused {verdict.file}: {verdict.reason}." for verdict in refused]
    raise GateRefused("\n".join([*lines, *advice_lines(every), *remarks]), tuple(every), tuple(remarks))
