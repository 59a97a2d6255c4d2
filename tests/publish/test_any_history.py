"""Seeded histories of one destination: releases, worse models, edits by hand, rollbacks and faults."""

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
from onnxship.publish.destinations import open_destination
from onnxship.publish.plan import make_plan
from onnxship.publish.rollback import choose_release, restore_release
from onnxship.publish.step import publish_release
from support.graded import answers
from support.places import FP32, MANIFEST, SERVED
from support.steps import Steps

REPO = "acme/tiny-onnx"
NOT_THE_MODELS = ("README.md", "onnxship-holds.json", MANIFEST, "notes/")
BUDGET = 0.01
HUB_FAULTS = {
    "none": lambda hub: None,
    "commit fails": lambda hub: hub.fail("commit", 503),
    "reply is lost": lambda hub: hub.lose_reply(),
    "a file is stored wrongly": lambda hub: hub.corrupt(FP32),
    "tag fails": lambda hub: hub.fail("tag", 503),
    "downloads fail": lambda hub: hub.fail("resolve", 503, times=math.inf, after=4),
    "branch moves": lambda hub: hub.move_branch(REPO, {"notes/meanwhile.txt": str(len(hub.requests))}),
}
any_fault = st.runner().flatmap(lambda machine: machine.faults)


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


class OneDestination(RuleBasedStateMachine):
    faults = st.tuples(st.sampled_from(["lose_reply", "fill_disk"]), st.integers(0, 50))
    """At which write. Most runs have fewer."""

    def __init__(self, place, workshop, seen, files):
        super().__init__()
        self.place, self.workshop, self.seen, self.numbers = place, workshop, seen, count()
        self.start(files)
        self.passed = {files[FP32]: "good"} if files else {}
        """The name of the model in each ONNX file that passed the gate, or that the repo began with."""
        self.whole = self.model_files()
        """The live files, before any damage by hand."""
        self.is_damaged = False

    def start(self, files):
        self.heal()
        self.place.renew()

    def inject(self, fault):
        self.place.at_write(fault[1], getattr(self.place, fault[0]))

    def heal(self):
        self.place.heal()

    @initialize(model=st.sampled_from(["good", "sharper"]), fault=any_fault)
    def begin(self, model, fault):
        self.publish(model, "rows", (), fault)

    def model_files(self):
        files = self.place.live_files()
        return {path: data for path, data in files.items() if not path.startswith(NOT_THE_MODELS)}

    def despite(self, fault, work):
        """Try twice, as a task is retried, or as a user does who has freed some space."""
        self.inject(fault)
        with suppress(OutsideFault if "fill_disk" in fault else TransientFault):
            return work()
        self.heal()
        return work()

    @rule(
        model=st.sampled_from(["good", "sharper", "worse"]),
        rows=st.sampled_from(["rows", "other_rows"]),
        allow=st.sampled_from([(), (), ("held",), ("metric", "held")]),
        fault=any_fault,
    )
    def publish(self, model, rows, allow, fault):
        steps, release = self.workshop.built(model, rows)
        self.passed[release.recommended.read_bytes()] = model
        options = {"push": self.place.name, "allow": allow, "out": self.workshop.folder / "mirror"}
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
            self.heal()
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
        if self.is_damaged:  # The damage was done to the only copy.
            return
        with open_destination(self.place.name) as destination:
            chosen = destination.at(choose_release(self.place.name, None))
            assert {path: chosen.read(path) for path in files} == files
        self.seen.add("restored ours")

    @precondition(lambda self: self.has_release())
    @rule(fault=any_fault)
    def roll_back(self, fault):
        name = self.place.name
        try:
            version = choose_release(name, None)
        except BadInput as refusal:
            assert "no earlier release" in str(refusal)
            return
        self.despite(fault, lambda: restore_release(name, version))
        self.heal()
        self.whole, self.is_damaged = self.model_files(), False
        with open_destination(name) as destination:
            assert self.whole[FP32] == destination.at(version).read(FP32)
        self.seen.add("rolled back")

    def has_release(self):
        return MANIFEST in self.place.live_files()

    @rule(kind=st.sampled_from(["note", "readme", "damage"]))
    def edit_by_hand(self, kind):
        words = f"Line {next(self.numbers)} of ours.\n".encode()
        if kind == "damage" and self.has_release():
            self.place.edit(FP32, words)
            self.is_damaged = True
        else:
            self.write_beside(kind, words)

    def write_beside(self, kind, words):
        self.place.edit("README.md", words)

    @invariant()
    def what_is_live_passed(self):
        files = self.place.live_files()
        if FP32 in files and not self.is_damaged:
            assert files[FP32] in self.passed
            listed = json.loads(files[MANIFEST])["files"] if MANIFEST in files else {}
            for path in listed.keys() - {"README.md"}:
                assert hashlib.sha256(files[path]).hexdigest() == listed[path]


class OneRepo(OneDestination):
    """On the Hub, other people's files lie beside the release, and the stand-in has more kinds of fault."""

    faults = st.sampled_from(["none", "none", *HUB_FAULTS])

    def start(self, files):
        self.hub, self.place.name, self.theirs = self.place.hub, REPO, {}
        self.heal()
        self.repo = self.hub.seed(REPO, files)

    def inject(self, fault):
        HUB_FAULTS[fault](self.hub)

    def heal(self):
        self.hub.heal()

    def assert_a_rollback_would_restore(self, files):
        commits, tags = copy(self.repo.commits), copy(self.repo.tags)
        restore_release(REPO, choose_release(REPO, None))
        assert self.model_files() == files
        self.seen.add("restored ours" if self.has_release() else "restored theirs")
        self.repo.commits, self.repo.tags = commits, tags

    def write_beside(self, kind, words):
        files = self.repo.files()
        path = "README.md" if kind == "readme" else f"notes/{len(files)}.txt"
        self.repo.commit({path: files.get(path, b"") + words})
        self.theirs[words] = path

    @invariant()
    def nothing_of_theirs_is_lost(self):
        assert all(words in self.repo.files()[path] for words, path in self.theirs.items())


@pytest.fixture(scope="module")
def workshop(graded, tmp_path_factory):
    return Workshop(graded, tmp_path_factory.mktemp("workshop"))


@pytest.mark.parametrize(
    ("place", "histories", "by_hand"),
    [
        ("hub", 5, True),
        ("folder", 5, False),
        *(pytest.param("hub", 40, by_hand, marks=pytest.mark.slow) for by_hand in (False, True)),
        pytest.param("folder", 40, False, marks=pytest.mark.slow),
        *(pytest.param(*kind.values, 5, False, marks=kind.marks) for kind in SERVED),
    ],
    indirect=["place"],
)
def test_what_is_live_passed_is_no_worse_and_can_be_rolled_back(place, histories, by_hand, workshop, graded):
    machine = OneRepo if place.kind == "hub" else OneDestination
    files, seen = graded.by_hand if by_hand else {}, set()
    length = settings(max_examples=histories, stateful_step_count=10, suppress_health_check=list(HealthCheck))

    run_state_machine_as_test(lambda: machine(place, workshop, seen, files), settings=length)

    assert seen == {"refused", "restored ours", "rolled back", *(["restored theirs"] if by_hand else [])}
