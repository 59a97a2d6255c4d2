"""Seeded histories of one repo: releases, other rows, worse models, foreign commits, rollbacks and faults."""

import hashlib
import json
import math
from contextlib import suppress
from copy import copy
from functools import cache
from itertools import count

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from onnxship.core.errors import BadInput, GateRefused, OutsideFault, TransientFault
from onnxship.gate.cases import read_case
from onnxship.publish.plan import make_plan
from onnxship.publish.rollback import choose_release, restore_release
from onnxship.publish.step import publish_release
from support.graded import answers
from support.steps import Steps

REPO, FP32, MANIFEST = "acme/tiny-onnx", "onnx/model.onnx", "onnxship.json"
NOT_THE_MODELS = ("README.md", "onnxship-holds.json", MANIFEST, "notes/")
BUDGET = 0.01
FAULTS = {
    "none": lambda hub: None,
    "commit fails": lambda hub: hub.fail("commit", 503),
    "reply is lost": lambda hub: hub.lose_reply(),
    "a file is stored wrongly": lambda hub: hub.corrupt(FP32),
    "tag fails": lambda hub: hub.fail("tag", 503),
    "downloads fail": lambda hub: hub.fail("resolve", 503, times=math.inf, after=4),
    "branch moves": lambda hub: hub.move_branch(REPO, {"notes/meanwhile.txt": str(len(hub.requests))}),
}
faults = st.sampled_from(["none", "none", *FAULTS])


class Workshop:
    """Builds each release once, and knows from PyTorch alone how good each model is."""

    def __init__(self, graded, folder):
        self.graded, self.folder = graded, folder
        self.built, self.accuracy = cache(self._built), cache(self._accuracy)

    def _built(self, model, rows):
        out = self.folder / f"{model}-{rows}"
        steps = Steps.of(
            getattr(self.graded, model), data=getattr(self.graded, rows), variants="fp32", out=out
        )
        return steps, steps.release()

    def _accuracy(self, model, rows):
        cases = self.built("good", rows)[0].exported.cases("model").paths("held-out")
        headers = [read_case(path).header for path in cases]
        given = answers(getattr(self.graded, model), [header.raw["text"] for header in headers])
        return sum(one == header.truth for one, header in zip(given, headers, strict=True)) / len(headers)


class OneRepo(RuleBasedStateMachine):
    def __init__(self, hub, workshop, files, seen):
        super().__init__()
        hub.heal()
        self.repo = hub.seed(REPO, files)
        self.hub, self.workshop, self.seen, self.numbers = hub, workshop, seen, count()
        self.passed = {files[FP32]: "good"} if files else {}
        """The name of the model in each ONNX file that passed the gate, or that the repo began with."""
        self.whole = self.model_files()
        """The live files, before any damage by hand."""
        self.theirs, self.is_damaged = {}, False

    @initialize(model=st.sampled_from(["good", "sharper"]), fault=faults)
    def begin(self, model, fault):
        self.publish(model, "rows", (), fault)

    def model_files(self):
        return {path: data for path, data in self.repo.files().items() if not path.startswith(NOT_THE_MODELS)}

    def despite(self, fault, work):
        """Try twice, as a task is retried."""
        FAULTS[fault](self.hub)
        with suppress(TransientFault):
            return work()
        self.hub.heal()
        return work()

    @rule(
        model=st.sampled_from(["good", "sharper", "worse"]),
        rows=st.sampled_from(["rows", "other_rows"]),
        allow=st.sampled_from([(), (), ("held",), ("metric", "held")]),
        fault=faults,
    )
    def publish(self, model, rows, allow, fault):
        steps, release = self.workshop.built(model, rows)
        self.passed[release.recommended.read_bytes()] = model
        options = {"push": REPO, "allow": allow, "out": self.workshop.folder / "mirror"}
        asked, before = steps.settings.model_copy(update=options), self.model_files()

        def run():
            if make_plan(steps.checkpoint, steps.exported, asked).publish:
                publish_release(release.folder, steps.exported, asked)

        try:
            self.despite(fault, run)
        except GateRefused:
            assert self.model_files() == before
            assert "metric" not in allow and (self.is_damaged or self.fall(model, rows) > BUDGET)
            self.seen.add("refused")
        except OutsideFault:
            assert self.is_damaged and self.model_files() == before
        finally:
            self.hub.heal()
        if (now := self.model_files()) == before:
            return
        assert now[FP32] == release.recommended.read_bytes()
        if FP32 in self.whole and now != self.whole:
            assert "metric" in allow or self.fall(model, rows) <= BUDGET
            self.assert_a_rollback_would_restore(self.whole)
        self.whole, self.is_damaged = now, False

    def fall(self, model, rows):
        return self.workshop.accuracy(self.passed[self.whole[FP32]], rows) - self.workshop.accuracy(
            model, rows
        )

    def assert_a_rollback_would_restore(self, files):
        commits, tags = copy(self.repo.commits), copy(self.repo.tags)
        restore_release(REPO, choose_release(REPO, None))
        assert self.model_files() == files
        self.seen.add("restored ours" if MANIFEST in self.repo.files() else "restored theirs")
        self.repo.commits, self.repo.tags = commits, tags

    @precondition(lambda self: MANIFEST in self.repo.files())
    @rule(fault=faults)
    def roll_back(self, fault):
        try:
            commit = choose_release(REPO, None)
        except BadInput as refusal:
            assert "no earlier release" in str(refusal)
            return
        self.despite(fault, lambda: restore_release(REPO, commit))
        self.hub.heal()
        assert self.repo.files()[FP32] == self.repo.files(commit)[FP32]
        self.whole, self.is_damaged = self.model_files(), False
        self.seen.add("rolled back")

    @rule(kind=st.sampled_from(["note", "readme", "damage"]))
    def commit_by_hand(self, kind):
        files, words = self.repo.files(), f"Line {next(self.numbers)} of ours.\n".encode()
        if kind == "damage" and MANIFEST in files:
            self.repo.commit({FP32: words})
            self.is_damaged = True
        else:
            path = "README.md" if kind == "readme" else f"notes/{len(files)}.txt"
            self.repo.commit({path: files.get(path, b"") + words})
            self.theirs[words] = path

    @invariant()
    def what_is_live_passed(self):
        files = self.repo.files()
        if FP32 in files and not self.is_damaged:
            assert files[FP32] in self.passed
            listed = json.loads(files[MANIFEST])["files"] if MANIFEST in files else {}
            for path in listed.keys() - {"README.md"}:
                assert hashlib.sha256(files[path]).hexdigest() == listed[path]

    @invariant()
    def nothing_of_theirs_is_lost(self):
        assert all(words in self.repo.files()[path] for words, path in self.theirs.items())


@pytest.mark.parametrize(
    ("histories", "by_hand"),
    [(5, True), *(pytest.param(40, by_hand, marks=pytest.mark.slow) for by_hand in (False, True))],
)
def test_what_is_live_passed_is_no_worse_and_can_be_rolled_back(histories, by_hand, hub, graded, tmp_path):
    workshop, files, seen = Workshop(graded, tmp_path), graded.by_hand if by_hand else {}, set()
    length = settings(max_examples=histories, stateful_step_count=10, suppress_health_check=list(HealthCheck))

    run_state_machine_as_test(lambda: OneRepo(hub, workshop, files, seen), settings=length)

    assert seen == {"refused", "restored ours", "rolled back", *(["restored theirs"] if by_hand else [])}
