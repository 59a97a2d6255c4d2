"""What is particular to a folder as the destination."""

import errno
import json
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from onnxship.commands.dry_run import dry_run
from onnxship.core.errors import BadInput, GateRefused, OutsideFault
from onnxship.flows.rollback import destination_in_form
from onnxship.publish.history import list_releases
from onnxship.publish.recheck import recheck
from onnxship.publish.rollback import choose_release, restore_release
from onnxship.publish.upload import upload_release
from onnxship.release.pages import model_card, verdict_page
from onnxship.settings import Settings
from support.nights import night
from support.places import POINTER, small_release
from support.prefect_server import wait_for
from support.steps import Steps, contents

pytestmark = pytest.mark.parametrize("place", ["folder"], indirect=True)
SERVER = """\
import json, sys
from pathlib import Path
current, answers = Path(sys.argv[1]), Path(sys.argv[2])
sys.path.append(str(current.resolve()))
from predict import Model
with answers.open("a", buffering=1) as log:
    while True:
        model = Model(current, threads=1)
        score = model("the train")[0]["score"]
        print(model.read("onnxship.json")["notes"][-1], model.folder.name, score, file=log)
"""


def upload(folder, place, **options):
    return upload_release(folder, place.name, message="Release", **options)


def test_a_night_compares_holds_and_verifies_as_on_the_hub(place, graded, tmp_path, monkeypatch):
    def run(source, out="out"):
        return night(source, data=graded.rows, variants="fp32", push=place.name, out=tmp_path / out)

    first = run(graded.good)
    assert place.live_files() == contents(first.folder) == contents(Path(first.published.url))
    assert f"`{first.published.url}`, as " in verdict_page(first)
    with pytest.raises(GateRefused, match=rf"(?s)those who use {place.name}:.*--allow metric"):
        run(graded.worse)
    assert run(graded.sharper).published.changed
    restore_release(place.name, choose_release(place.name, None))

    assert run(graded.sharper).status == "held"
    elsewhere = run(graded.good, "new worker")
    assert elsewhere.status == "unchanged" and contents(elsewhere.folder) == place.live_files()
    monkeypatch.chdir(tmp_path)
    assert recheck(place.root.name, None).startswith(f"{first.published.tag} in {place.name} is sound")
    assert "is sound" in recheck(f"{place.root.name}/current", None)
    assert "is sound" in recheck(place.root.as_uri(), list_releases(place.name, 1)[0].tag)


def test_a_server_that_reloads_current_never_fails_a_request(place, graded, tmp_path):
    """Ten releases of two models, told apart by a note, and a rollback. Old ones are deleted meanwhile."""
    models = [
        Steps.of(it, data=graded.rows, variants="fp32", out=tmp_path / it.name).release()
        for it in (graded.good, graded.sharper)
    ]
    (answers := tmp_path / "answers").touch()

    def publish(number):
        release = models[number % 2]
        manifest = release.manifest.model_copy(update={"notes": [str(number)]})
        (release.folder / "onnxship.json").write_text(manifest.model_dump_json())
        return upload(release.folder, place, keep=1).commit

    def await_answer(number, version):
        wait_for(lambda: server.poll() or f"{number} {version}" in answers.read_text()[-100:])

    versions = [publish(0)]
    with subprocess.Popen([sys.executable, "-B", "-c", SERVER, place.root / "current", answers]) as server:
        try:
            for number in range(1, 10):
                await_answer(number - 1, versions[-1])
                versions.append(publish(number))
            await_answer(9, versions[9])
            restore_release(place.name, choose_release(place.name, None))
            await_answer(8, versions[8])
            assert server.poll() is None
        finally:
            server.kill()

    served = {tuple(line.split()) for line in answers.read_text().splitlines()[:-1]}
    assert sorted(it[:2] for it in served) == [(str(number), it) for number, it in enumerate(versions)]
    assert (
        len({(int(number) % 2, score) for number, _, score in served}) == len({it[2] for it in served}) == 2
    )


def test_all_is_on_the_disk_before_the_pointer_moves(place, tmp_path, monkeypatch):
    flushed, fsync, replace = set(), os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda file: flushed.add(os.fstat(file).st_ino) or fsync(file))

    def move(source, target):
        if Path(target).name == POINTER:
            needed = [
                place.root,
                place.root / "releases",
                *(place.root / "releases").rglob("*"),
                Path(source),
            ]
            assert len(needed) == 9 and {path.stat().st_ino for path in needed} <= flushed
            flushed.clear()
        replace(source, target)

    monkeypatch.setattr(os, "replace", move)
    upload(small_release(tmp_path, "a"), place)
    assert flushed == {place.root.stat().st_ino}


def test_it_can_be_moved_and_a_full_disk_gets_its_space_back(place, tmp_path):
    first = upload(small_release(tmp_path, "a"), place)
    place.at_write(7, place.fill_disk)
    with pytest.raises(OutsideFault, match=r"No space left.*Free some space"):
        upload(small_release(tmp_path, "b"), place)
    assert place.stored() == [first.commit]

    moved = place.root.rename(tmp_path / "mounted elsewhere")
    assert (moved / "current").resolve() == moved / json.loads((moved / POINTER).read_text())["path"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "damaged or was edited"), ("{}", "damaged"), ('{"format_version": 2}', "Upgrade onnxship")],
)
def test_a_pointer_that_cannot_be_read_is_not_replaced(place, tmp_path, text, cause):
    upload(small_release(tmp_path, "a"), place)
    (place.root / POINTER).write_text(text)
    with pytest.raises(BadInput, match=cause):
        upload(small_release(tmp_path, "b"), place, keep=1)
    assert (place.root / POINTER).read_text() == text and len(place.stored()) == 1


def test_the_check_refuses_a_folder_in_which_something_would_be_lost(place, tiny, tmp_path, monkeypatch):
    def check(**options):
        options = {"source": tiny("classifier"), "out": tmp_path / "out", "push": place.name, **options}
        return dry_run(Settings.parse(options))

    assert check(keep=3)["Destination"].endswith("the last 3 releases") and not list(tmp_path.iterdir())
    (tmp_path / "theirs/current").mkdir(parents=True)
    release = small_release(tmp_path, "a")
    published = upload(release, place)
    for options, cause in (
        ({"push": tmp_path / "theirs"}, "current is not onnxship's"),
        ({"push": release}, "is one release"),
        ({"push": release / "README.md/x"}, "is a file"),
        ({"push": tmp_path}, "neither may lie in the other"),
        ({"push": tmp_path / "out/shipped"}, "neither may lie in the other"),
        ({"copy_to": place.root / "current"}, "would change a release that is published"),
        ({"push": None, "out": place.root / "current"}, f"{published.commit} is among published releases"),
    ):
        with pytest.raises(BadInput, match=cause):
            check(**options)

    def no_links(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "symlink", no_links)
    with pytest.raises(BadInput, match="no symbolic links"):
        check()


def test_only_a_hub_repo_is_named_in_the_cards_examples(place, graded, tmp_path):
    steps = Steps.of(graded.good, data=graded.rows, variants="fp32", out=tmp_path / "out")
    manifest, usage = steps.release().manifest, steps.exported.usage
    usage = usage.model_copy(update={"in_sentence_transformers": True})
    for push, loaded in (("acme/x", "acme/x"), (place.name, "."), ("s3://models/x", "."), ("models:/x", ".")):
        card = model_card(manifest, usage, [], steps.settings.model_copy(update={"push": push}))
        assert f'CrossEncoder("{loaded}"' in card


def test_keep_spares_the_releases_of_a_pointer_that_was_lost(place, tmp_path, monkeypatch):
    earlier = {upload(small_release(tmp_path, name), place).commit for name in "abc"}
    (place.root / POINTER).unlink()
    monkeypatch.setattr("onnxship.publish.pointer.ABANDONED_AFTER", -timedelta(minutes=1))

    upload(small_release(tmp_path, "d"), place, keep=1)

    assert earlier < set(place.stored())


def test_a_rollback_that_dies_between_its_two_renames_goes_back_once_when_it_is_repeated(
    place, tmp_path, monkeypatch
):
    _, good, _ = (upload(small_release(tmp_path, name), place).commit for name in "abc")
    renames = [Path.replace]
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(Path, "replace", lambda *paths: renames.pop()(*paths))
        restore_release(place.name, choose_release(place.name, None))
    assert (place.root / "current").resolve().name != good

    assert restore_release(place.name, choose_release(place.name, None)).commit == good
    assert (place.root / "current").resolve().name == good


def test_the_rollback_form_finds_the_folder_of_either_form_and_guesses_none(place, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXSHIP_CATALOG", str(tmp_path / "models.yaml"))
    monkeypatch.setenv("ONNXSHIP_OUTPUT_ROOT", str(tmp_path / "root"))
    release = small_release(tmp_path, "a")

    upload_release(release, str(tmp_path / "root/mood"), message="From the form")
    assert destination_in_form("./mood") == str(tmp_path / "root/mood")

    upload_release(release, str(tmp_path / "mood"), message="From a night")
    with pytest.raises(BadInput, match="Give the whole path"):
        destination_in_form("./mood")
