"""What every destination promises. S3 and MLflow are real servers, and so are in the slow suite."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import count, pairwise

import pytest

from onnxship.core.errors import BadInput, OutsideFault, TransientFault
from onnxship.publish.destination import Upload
from onnxship.publish.destinations import open_destination
from onnxship.publish.history import History, list_releases, manifests_of
from onnxship.publish.rollback import choose_release, restore_release
from onnxship.publish.upload import upload_release
from support import victim
from support.places import FP32, SERVED, small_release
from support.steps import contents

multiprocessing.set_forkserver_preload(["onnxship.publish.upload", "pytest"])
SLOW = pytest.mark.slow
FAULTS = ("kill", "lose_reply", "fill_disk")
but_the_hub = pytest.mark.parametrize("place", ["folder", *SERVED], indirect=True)


class Publisher:
    """Knows releases by short names, and notes which one each was compared with."""

    def __init__(self, place, folder):
        self.place, self.compared, self._folder, self._built = place, {}, folder, {}

    def release(self, name):
        if name not in self._built:
            self._built[name] = small_release(self._folder, name)
        return self._built[name]

    def start_again(self, *names):
        self.place.heal()
        self.place.renew()
        return [self.publish(name) for name in names]

    def publish(self, name, **options):
        def review(destination):
            self.compared[name] = (live := destination.live.manifest) and live.source.name
            return [], destination.holds

        return self.upload(name, **options)(review=review)

    def upload(self, name, **options):
        """As work for another process."""
        title = f"Release {name} at 0123456789ab"
        return partial(upload_release, self.release(name), self.place.name, message=title, **options)

    def roll_back(self, to=None):
        return restore_release(self.place.name, choose_release(self.place.name, to))

    def live(self):
        """The release that a reader gets. It must be whole."""
        if not (files := self.place.live_files()):
            return None
        name = files[FP32].decode().split()[-1]
        assert files == contents(self.release(name))
        return name

    def listed(self):
        """As "c live", the newest first. Each must be whole."""
        found = list_releases(self.place.name, 100)
        with open_destination(self.place.name) as destination:
            for release in found:
                name = release.manifest.source.name
                assert destination.at(release.commit).read(FP32) == (self.release(name) / FP32).read_bytes()
        return [
            f"{it.manifest.source.name}{' live' if it.live else ' held' if it.held else ''}" for it in found
        ]

    def went_live(self):
        """The oldest first."""
        names = {Upload.of(folder, "").tag: name for name, folder in self._built.items()}
        with open_destination(self.place.name) as destination:
            return [names[move.tag] for move in reversed(destination.log) if move.tag]


@pytest.fixture
def we(place, tmp_path):
    return Publisher(place, tmp_path)


def is_killed(place, write, work):
    """Do the work in another process, which is killed as soon as that write is done."""
    # A fork has the test's stand-ins, but not the threads that obstore needs.
    processes = multiprocessing.get_context("forkserver" if place.kind == "bucket" else "fork")
    pid = processes.Value("i")

    def kill(do):
        try:
            do()
        finally:
            os.kill(pid.value, signal.SIGKILL)

    place.at_write(write, kill)
    (process := processes.Process(target=victim.run, args=(work, dict(os.environ), pid), daemon=True)).start()
    process.join(60)
    place.heal()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


def meets(fault, place, write, work):
    """Whether the work got as far as that write. Only a fault that says so may come of it."""
    if fault == "kill":
        return is_killed(place, write, work)
    place.at_write(write, getattr(place, fault))
    with suppress(OutsideFault):
        work()
    place.heal()
    return place.struck


def test_releases_are_listed_rolled_back_and_held(we):
    a, b, c = we.start_again("a", "b", "c")
    assert we.live() == "c" and we.compared == {"a": None, "b": "a", "c": "b"}
    again = we.publish("c")
    assert (again.changed, again.commit, again.tag) == (False, c.commit, c.tag)

    assert we.roll_back().tag == b.tag and we.live() == "b"
    assert we.roll_back().tag == a.tag and we.listed() == ["c held", "b held", "a live"]
    with pytest.raises(BadInput, match="no earlier release"):
        we.roll_back()
    with pytest.raises(BadInput, match="no revision 'v9'"):
        we.roll_back("v9")
    assert we.roll_back(c.tag).changed and not we.roll_back(c.tag).changed
    assert we.live() == "c" and we.listed() == ["c live", "b held", "a held"]


def test_the_history_is_read_without_a_model(we, place, monkeypatch):
    a, b, c = we.start_again("a", "b", "c")
    we.roll_back()
    with open_destination(place.name) as destination:
        kind, read = type(destination.live), []
        monkeypatch.setattr(
            kind, "read", lambda self, path, real=kind.read: read.append(path) or real(self, path)
        )
        history = History.of(destination)
        assert set(read) <= {"onnxship.json", "onnxship-holds.json"} and len(read) <= 3
        manifests = manifests_of(destination, history.releases)
        report = destination.at(history.releases[2].version).read("report.html")

    assert [it.tag for it in history.releases] == [c.tag, b.tag, a.tag] and history.live == b.tag
    assert history.live_since >= history.releases[0].published >= history.releases[1].published
    assert [hold.release for hold in history.holds.holds] == [c.tag]
    assert [it.source.name for it in manifests] == ["c", "b", "a"] and report == b"<h1>a</h1>"
    assert FP32 not in read


def test_a_check_leaves_no_release_and_a_damaged_one_is_replaced_and_passed_over(we, place):
    with open_destination(place.name, "publish to") as destination:
        destination.check()
        assert destination.live.version is None and not destination.log
    we.start_again("a", "b")
    place.edit(FP32, b"damaged")
    assert we.publish("b").changed and we.live() == "b"
    assert we.roll_back().changed and we.live() == "a"


@pytest.mark.parametrize(
    ("fault", "is_first"), [*((fault, False) for fault in FAULTS), pytest.param("kill", True, marks=SLOW)]
)
def test_a_fault_at_any_write_of_a_release_leaves_one_whole(we, place, fault, is_first):
    names = ["a"]
    we.publish("a")
    for write in count():
        names = [*(we.start_again() if is_first else names), new := f"b{write}"]
        if not meets(fault, place, write, we.upload(new)):
            break
        assert we.live() in [None, *names][-2:]
        we.publish(new)
        assert we.live() == new and we.went_live() == names
    assert write >= 3 and we.listed() == [f"{new} live", *reversed(names[:-1])]


@pytest.mark.parametrize("fault", ["kill", *(pytest.param(fault, marks=SLOW) for fault in FAULTS[1:])])
def test_a_fault_at_any_write_of_a_rollback_leaves_one_whole(we, place, fault):
    for write in count():
        we.start_again("a", "b")
        chosen = choose_release(place.name, None)
        if not meets(fault, place, write, partial(restore_release, place.name, chosen)):
            break
        assert we.live() == "b" or (we.live() == "a" and we.listed() == ["b held", "a live"])
        restore_release(place.name, chosen)
        assert we.live() == "a" and we.listed() == ["b held", "a live"] and we.went_live() == ["a", "b", "a"]
    assert write >= 1


@pytest.mark.parametrize("is_first", [False, pytest.param(True, marks=SLOW)])
def test_of_two_publishers_none_replaces_a_release_that_it_has_not_seen(we, place, is_first):
    """The rival does all its work just before each write of the other."""
    outcomes = set()
    we.publish("a")
    for write in count():
        before = we.start_again() if is_first else we.went_live()
        ours, theirs, rival = f"b{write}", f"rival{write}", []
        with ThreadPoolExecutor(1) as pool:

            def overtake(do, rival=rival, theirs=theirs):
                is_locked = place.is_locked()
                rival.append(pool.submit(we.publish, theirs))
                wait(rival, timeout=0 if is_locked else 60)
                return do()

            place.at_write(write, overtake)
            try:
                we.publish(ours)
                fault = None
            except OutsideFault as error:
                fault = error
        if not rival:
            break
        faults = {ours: fault, theirs: rival[0].exception()}
        went_live = we.went_live()
        assert we.live() == went_live[-1] and went_live[: len(before)] == before
        if told := [it for it in faults.values() if it and not isinstance(it, TransientFault)]:
            assert place.kind == "mlflow" and "at the same moment" in str(told[0])
            assert {ours, theirs} <= set(went_live)
        else:
            for earlier, name in pairwise([None, *went_live][len(before) :]):
                assert we.compared[name] == earlier
            assert all(name in went_live for name, it in faults.items() if it is None)
        outcomes |= {type(it) for it in faults.values()}
    assert len(we.listed()) == len(we.went_live())
    assert TransientFault in outcomes and (OutsideFault in outcomes) == (place.kind == "mlflow")


@SLOW
def test_publishers_that_start_together_all_get_their_turn(we, place):
    we.start_again("a")
    names = [we.release(name).name for name in "bcde"]
    barrier = threading.Barrier(len(names))

    def publish(name):
        barrier.wait()
        for _ in names:
            with suppress(TransientFault):
                return we.publish(name)
        pytest.fail(f"{name} never got its turn")

    with ThreadPoolExecutor(len(names)) as pool:
        races = [it.exception() for it in [pool.submit(publish, name) for name in names] if it.exception()]

    went_live = we.went_live()
    assert all(place.kind == "mlflow" and "at the same moment" in str(it) for it in races)
    assert set(went_live) == {"a", *names} and we.live() == went_live[-1]
    assert races or [we.compared[name] for name in went_live[1:]] == went_live[:-1]


@but_the_hub
def test_keep_spares_the_predecessor_the_held_and_what_a_rollback_would_restore(we, place):
    we.start_again("a", "b", "c")
    assert not we.publish("d", keep=3).warnings and we.listed() == ["d live", "c", "b"]
    we.roll_back()
    we.publish("e")
    place.edit(FP32, b"damaged")

    we.publish("f", keep=1)

    assert [it.manifest.source.name for it in list_releases(place.name, 9)] == ["f", "e", "d", "c"]
    assert len(place.stored()) == 4
    we.roll_back()
    assert we.live() == "c"


@but_the_hub
def test_keep_spares_an_upload_under_way_and_later_clears_an_abandoned_one(we, place, monkeypatch):
    we.start_again("a", "b")
    for write in count():
        if is_killed(place, write, we.upload("slow")) and len(place.stored()) == 3:
            break
    (unfinished,) = set(place.stored()) - {it.commit for it in list_releases(place.name, 9)}

    we.publish("c", keep=1)
    assert we.listed() == ["c live", "b"] and unfinished in place.stored()

    for module in ("pointer", "destinations.mlflow")[: 1 + (place.kind == "mlflow")]:
        monkeypatch.setattr(f"onnxship.publish.{module}.ABANDONED_AFTER", -timedelta(minutes=1))
    we.publish("d", keep=1)
    assert we.listed() == ["d live", "c"] and len(place.stored()) == 2


@SLOW
@but_the_hub
@pytest.mark.parametrize("fault", ["kill", "lose_reply"])
def test_a_fault_at_any_write_of_a_cleanup_loses_nothing_that_is_listed(we, place, fault):
    for write in count():
        we.start_again("a", "b", "c")
        if not meets(fault, place, write, we.upload("c", keep=1)):
            break
        assert we.live() == "c" and we.listed()[:2] == ["c live", "b"]
    assert write >= 2 and we.listed() == ["c live", "b"]


@pytest.mark.parametrize("place", ["folder", SERVED[0]], indirect=True)
def test_a_rollback_never_restores_a_release_that_is_being_deleted(we, place):
    a, _, _ = we.start_again("a", "b", "c")
    with open_destination(place.name, "roll back") as destination:
        old = destination.named(a.tag)
        assert not old.damaged_files
        we.publish("c", keep=1)
        with pytest.raises(TransientFault, match="Someone else"):
            destination.restore(old, destination.holds)
    assert we.live() == "c"
