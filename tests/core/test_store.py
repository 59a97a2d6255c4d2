import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from onnxship.core import hashing, store
from onnxship.core.errors import BadInput
from onnxship.core.prune import bounded_store, prune
from onnxship.core.store import Entry, cached, in_use
from support import checkpoints
from support.steps import Steps


class Note(Entry):
    text: str


@pytest.fixture
def note(tmp_path):
    def get(**options):
        def build(folder):
            get.builds += 1
            (folder / "file").write_text("content")
            return Note(text="right")

        return cached(Note, str(tmp_path), build, **{"force": False} | options)

    get.builds = 0
    return get


def test_runs_at_once_build_an_entry_once(note):
    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda _: note(), range(4)))
    assert note.builds == 1 and all(entry == entries[0] for entry in entries)
    assert note(force=True).digest == entries[0].digest and note.builds == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "file").unlink(),
        lambda folder: (folder / "file").write_text("cantent"),
        lambda folder: (folder / "entry.json").write_text("{"),
        lambda folder: (folder / "entry.json").write_text("[]"),
        lambda folder: (folder / "entry.json").write_text("null"),
        lambda folder: (folder / "entry.json").write_text("[" * 100_000),
        lambda folder: ((folder / "entry.json").unlink(), (folder / "entry.json").mkdir()),
        lambda folder: (shutil.rmtree(folder), folder.touch(), folder.with_suffix(".partial").touch()),
        lambda folder: (shutil.rmtree(folder), folder.symlink_to("gone")),
        lambda folder: checkpoints.edit_json(folder / "entry.json", record={"text": "wrong"}),
    ],
)
def test_a_damaged_entry_is_rebuilt(note, damage):
    damage(note().folder)
    entry = note()
    assert (note.builds, entry.text, (entry.folder / "file").read_text()) == (2, "right", "content")


def test_a_failed_build_leaves_nothing(tmp_path, monkeypatch):
    def build(folder):
        (folder / "half").touch()
        raise RuntimeError

    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path))
    with pytest.raises(RuntimeError):
        cached(Note, "key", build, force=False)
    assert not list(tmp_path.rglob("half"))


def test_pruning_keeps_what_was_used_last_and_does_not_count_a_linked_file(tmp_path, monkeypatch):
    def entry(name, linked_to=None):
        def build(folder):
            if linked_to:
                (folder / "file").symlink_to(linked_to)
            else:
                (folder / "file").write_bytes(bytes(10_000))
            return Note(text=name)

        found = cached(Note, name, build, force=False)
        time.sleep(0.02)  # The file system's clock ticks coarsely.
        return found

    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path))
    used_again, stale, new = entry("used again"), entry("stale"), entry("new")
    (weights := tmp_path / "weights").write_bytes(bytes(10_000))
    linked = entry("linked", linked_to=weights)
    entry("used again")
    (tmp_path / "store/note/killed.partial").mkdir()

    with ThreadPoolExecutor() as pool, in_use():
        pruning = pool.submit(prune, 25_000)
        assert not wait([pruning], timeout=0.2).done and stale.folder.exists()

    assert set((tmp_path / "store/note").iterdir()) == {used_again.folder, new.folder, linked.folder}
    assert 10_000 < pruning.result().freed_bytes < 11_000 and 20_000 < pruning.result().kept_bytes < 25_000


def test_the_last_run_to_end_keeps_the_store_within_its_limit(note, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path))
    monkeypatch.setenv("ONNXSHIP_STORE_LIMIT", "1B")
    with in_use(), bounded_store():
        entry = note()
    assert entry.folder.exists()
    with pytest.raises(ZeroDivisionError), bounded_store():
        raise ZeroDivisionError
    assert not entry.folder.exists()
    monkeypatch.setenv("ONNXSHIP_STORE_LIMIT", "plenty")
    with pytest.raises(BadInput, match="ONNXSHIP_STORE_LIMIT 'plenty' is not a size"), bounded_store():
        pytest.fail("the run began")


def test_force_redoes_what_load_checkpoint_stores_too(tiny, copy_of, monkeypatch):
    (source := copy_of("classifier")).joinpath("tokenizer.json").unlink()
    options, built = {"processor": tiny("classifier")}, []
    assert Steps.of(source, **options).checkpoint
    monkeypatch.setattr(
        store, "_build", lambda *given, build=store._build: built.append(given[0]) or build(*given)
    )

    assert Steps.of(source, **options).checkpoint and not built
    assert Steps.of(source, **options, force=True).checkpoint
    assert [folder.parent.name for folder in built] == ["plain", "audit"]


def test_a_remembered_hash_is_dropped_when_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "WORTH_REMEMBERING", 0)
    monkeypatch.setattr(hashing, "SETTLED_SECONDS", -1)
    (path := tmp_path / "weights").write_text("one")
    before, stat = hashing.hash_file(path), path.stat()
    while path.stat().st_ctime_ns == stat.st_ctime_ns:
        path.write_text("two")
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert hashing.hash_file(path) != before


@pytest.mark.parametrize("method", [hashing.hash_file, hashing.checksum])
def test_a_file_that_is_rewritten_within_one_tick_is_read_again(method, tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "WORTH_REMEMBERING", 0)
    (path := tmp_path / "weights").write_text("one")
    stat, real_stat = path.stat(), type(path).stat
    monkeypatch.setattr(type(path), "stat", lambda it, **how: stat if it == path else real_stat(it, **how))
    monkeypatch.setattr(hashing, "time", SimpleNamespace(time=lambda: stat.st_ctime))
    before = method(path)
    path.write_text("two")
    assert method(path) != before


def test_two_functions_with_equal_inputs_are_remembered_apart(tmp_path):
    def remembered(function, *given):
        return store.remembered(str(tmp_path), partial(function, *given), force=False)

    assert [remembered(min, 1, 2), remembered(max, 1, 2), remembered(min, 3, 4)] == [1, 2, 1]


@pytest.mark.parametrize("damage", [b"\xff" * 64, bytes(64)])
def test_a_damaged_remembered_hash_is_not_used(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path))
    monkeypatch.setattr(hashing, "WORTH_REMEMBERING", 0)
    monkeypatch.setattr(hashing, "SETTLED_SECONDS", -1)
    (path := tmp_path / "weights").write_text("one")
    right = hashing.hash_file(path)
    next((tmp_path / "hashes").iterdir()).write_bytes(damage)
    assert hashing.hash_file(path) == right


def test_the_fingerprint_follows_the_tokenizer_but_not_the_logs_or_the_place(tiny, copy_of):
    original, folder = Steps.of(tiny("classifier")).checkpoint.source.fingerprint, copy_of("classifier")
    (folder / "trainer_state.json").write_text("{}")
    assert Steps.of(folder).checkpoint.source.fingerprint == original
    checkpoints.edit_json(folder / "tokenizer_config.json", do_lower_case=False)
    assert Steps.of(folder).checkpoint.source.fingerprint != original


def test_a_rerun_imports_neither_torch_nor_prefect(tiny, tmp_path):
    assert Steps.of(tiny("classifier")).verified
    moved = shutil.copytree(tiny("classifier"), tmp_path / "moved")
    code = (
        "import sys, onnxship; onnxship.ship; from support.steps import Steps;"
        f"Steps.of({str(moved)!r}).verified; print({{'torch', 'prefect'}} & set(sys.modules))"
    )
    tests = Path(__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tests, text=True).strip() == "set()"
