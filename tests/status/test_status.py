"""What `status` finds, and which models it puts first."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from promises.released import FOLDER

from onnxship.commands.overviews import print_status
from onnxship.core.manifest import MANIFEST
from onnxship.publish.holds import HOLDS
from onnxship.status.board import Board
from onnxship.status.record import Night
from onnxship.status.survey import survey
from support.histories import catalog_of, manifest_of, put, roll_back, write_release


def night(status, detail="", **fields):
    return Night(status=status, detail=detail, ended=datetime.now(UTC), **fields)


def needs(catalog):
    return {model.model: model.needs for model in survey(catalog).models}


def test_those_that_need_a_person_come_first_and_say_why(place, tmp_path, capsys):
    names = ("fine", "failed", "worse", "held", "proposed")
    catalog = catalog_of(tmp_path, **{name: place(name) for name in names}, new=None)
    first = {name: put(place(name), manifest_of(0)) for name in names}
    fine = put(place("fine"), manifest_of(1, accuracy=0.895))
    put(place("worse"), manifest_of(1, accuracy=0.56))
    bad = put(place("held"), manifest_of(1, accuracy=0.1))
    roll_back(place("held"))
    Board(catalog).add_nights({"fine": night("rebuilt"), "failed": night("failed", "No \x1b[2Jfolder.")})
    Board(catalog).add_nights({"proposed": night("rebuilt", pull_request=3)})

    status = survey(catalog)

    assert [(it.model, it.live == first.get(it.model), it.needs) for it in status.models] == [
        ("failed", True, ["The last night failed: No \x1b[2Jfolder."]),
        ("worse", False, ["Its accuracy got worse, from 90.00% to 56.00% on the same rows."]),
        (
            "held",
            True,
            [f"{bad} was rolled back, and no release has followed it. Fix what was wrong with it."],
        ),
        ("proposed", True, ["Its new release is in pull request 3, and is not live."]),
        ("new", True, ["It has no release yet."]),
        ("fine", False, []),
    ]
    assert (status.models[-1].live, status.models[-1].night.status, status.models[2].held) == (
        fine,
        "rebuilt",
        [bad],
    )
    print_status(status)
    printed = capsys.readouterr().out
    assert printed.startswith(
        "5 of 6 models need a person.\n- failed: The last night failed: No \\x1b[2Jfolder."
    )
    assert "held releases: 1" in printed and "56.00%" in printed and "█▁" in printed


def test_a_hold_needs_nobody_once_a_release_has_followed_it(place, tmp_path):
    put(place("a"), manifest_of(0))
    bad = put(place("a"), manifest_of(1, accuracy=0.99))
    roll_back(place("a"))
    put(place("a"), manifest_of(2))

    (model,) = survey(catalog_of(tmp_path, a=place("a"))).models

    assert (model.needs, model.held, model.before("metric").text) == ([], [bad], "90.00%")


def test_an_output_folder_is_followed_from_night_to_night(tmp_path):
    catalog, found = catalog_of(tmp_path, a=None), []
    for day, options in enumerate([{"accuracy": 1}, {"accuracy": 0.56}, {"accuracy": 0.3, "rows": "harder"}]):
        write_release(tmp_path / "releases/a", manifest_of(day, **options))
        found.append(needs(catalog)["a"])

    assert found == [[], ["Its accuracy got worse, from 100.00% to 56.00% on the same rows."], []]
    (model,) = survey(catalog).models
    assert [it.value for it in model.series("metric")] == [1, 0.56, 0.3] and model.since == manifest_of(
        2
    ).created


def test_each_manifest_is_read_once_and_no_other_file_of_a_release(hub, tmp_path, monkeypatch):
    catalog, fetched = catalog_of(tmp_path, a="acme/a"), []
    for day in range(4):
        put("acme/a", manifest_of(day))
    respond = hub.respond

    def watched(method, address, *rest):
        if method == "GET" and "/resolve/" in address.path:
            fetched.append(address.path.split("/", 5)[-1])
        return respond(method, address, *rest)

    def manifests_read():
        fetched.clear()
        survey(catalog)
        assert set(fetched) <= {MANIFEST, HOLDS}
        return fetched.count(MANIFEST) - 1  # The live one says which release that is.

    monkeypatch.setattr(hub, "respond", watched)
    assert [manifests_read(), manifests_read()] == [4, 0]
    put("acme/a", manifest_of(4))
    assert manifests_read() == 1
    (Board(catalog).folder / survey(catalog).models[0].releases[0].report).unlink()
    assert manifests_read() == 1


def test_a_destination_that_is_down_spoils_only_its_own_row_and_loses_nothing(hub, tmp_path):
    catalog = catalog_of(tmp_path, local=None, remote="acme/a")
    write_release(tmp_path / "releases/local", manifest_of(0))
    put("acme/a", manifest_of(0))
    report = Board(catalog).folder / survey(catalog).models[1].releases[0].report
    hub.fail("info", 503, times=99)

    remote, local = survey(catalog).models

    assert remote.needs[0].startswith(
        "What is live is not known: Could not read acme/a: the Hub answered 503"
    )
    assert (remote.live, local.needs) == (None, []) and local.live and report.exists()


def test_what_is_no_longer_shown_is_deleted(tmp_path):
    for name in "ab":
        write_release(tmp_path / "releases" / name, manifest_of(0))
    folder = survey(catalog_of(tmp_path, a=None, b=None)).page.parent
    (kept,) = survey(catalog_of(tmp_path, a=None)).models
    assert {path.name for path in folder.glob("*.html")} == {"index.html", kept.releases[0].report}


@pytest.mark.parametrize(
    ("old", "new", "need"),
    [
        ('"recommended": "onnx/', '"recommended": "absent/', "The manifest of release-"),
        ('"p50_ms": 10', '"p50_ms": 0', "The manifest of release-"),
        ('"graphs"', '"others"', "It has no release yet"),
        ('"format_version": 1', '"format_version": 2', "Upgrade onnxship"),
    ],
)
def test_a_manifest_that_makes_no_sense_needs_a_person(old, new, need, tmp_path):
    path = write_release(tmp_path / "releases/a", manifest_of(0)) / MANIFEST
    path.write_text(path.read_text().replace(old, new))
    (found,) = needs(catalog_of(tmp_path, a=None))["a"]
    assert need in found


def test_the_command_shows_every_stored_format_without_torch_or_prefect(tmp_path):
    stored = {f"{it.parts[-3]}-{it.stem}": it for it in FOLDER.glob("**/formats/onnxship-*.json")}
    for name, path in stored.items():
        (tmp_path / "releases" / name).mkdir(parents=True)
        (tmp_path / "releases" / name / MANIFEST).write_bytes(path.read_bytes())
    catalog_of(tmp_path, **dict.fromkeys(stored))
    for module in ("torch", "prefect"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit(9)")

    command = ["env", f"PYTHONPATH={tmp_path}", sys.executable, "-m", "onnxship", "status", "--json"]
    models = json.loads(subprocess.check_output(command, cwd=tmp_path))["models"]

    assert [(it["model"], it["needs"]) for it in models] == [(name, []) for name in stored] and stored
    assert all(it["releases"][0]["readings"]["size"]["value"] > 0 for it in models)
