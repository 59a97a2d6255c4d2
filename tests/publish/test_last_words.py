"""However a run ends, it says what is live."""

import math

import pytest

import onnxship
from onnxship.core import progress
from onnxship.core.errors import BadInput, GateRefused, TransientFault
from onnxship.publish.last_words import UPLOAD, LastWords, telling_of_uploads
from support.prefect_server import wait_for
from support.steps import Steps

REPO = "acme/tiny-onnx"


def test_a_stray_file_that_appears_before_the_upload_stops_it(hub, publish, graded, tmp_path, monkeypatch):
    stage = Steps.stage

    def stage_after_a_stray_file(steps):
        (tmp_path / "out").mkdir()
        (tmp_path / "out/notes.txt").write_text("Ours")
        return stage(steps)

    monkeypatch.setattr(Steps, "stage", stage_after_a_stray_file)
    with pytest.raises(BadInput, match=r"notes\.txt"):
        publish(graded.good)
    assert hub.repos == {}


def test_a_run_that_fails_after_its_upload_says_that_the_release_is_live(server, hub, publish, graded):
    """A whole run. The stray file appears while the Hub takes the commit."""
    folder = publish(graded.good, data=graded.rows).folder
    hub.before("commit", lambda: (folder / "notes.txt").write_text("Ours"))
    options = {"data": graded.rows, "variants": "fp32", "push": REPO, "out": folder, "threads": 1}

    with pytest.raises(BadInput, match=r"notes\.txt") as failure:
        onnxship.ship(graded.sharper, **options)

    repo = hub.repos[REPO]
    (tag,) = (tag for tag, commit in repo.tags.items() if commit == repo.head.sha)
    words = f"The release went live all the same, as {tag}: {hub.url}/{REPO}/tree/{repo.head.sha}"
    assert str(failure.value).splitlines()[-1] == words and len(repo.commits) == 2
    assert (folder / "notes.txt").read_text() == "Ours"
    (run,) = server.flow_runs("sharper")
    verdict = wait_for(lambda: server.artifacts(run).get("sharper-verdict"))
    assert (
        "No new release" not in verdict["data"] + verdict["description"]
        and "went live" in verdict["description"]
    )


def test_after_an_upload_that_broke_off_the_hub_is_asked(hub, publish, graded):
    first = publish(graded.good, data=graded.rows)
    hub.fail("tag", 503, times=math.inf)
    with pytest.raises(TransientFault) as fault, LastWords(REPO).on_failure(), progress.step(UPLOAD):
        publish(graded.sharper, data=graded.rows)
    assert f"The upload had begun. As of this run, {REPO} had release-" in str(fault.value)
    assert "made of sharper" in str(fault.value) and first.published.tag not in str(fault.value)


def test_an_interruption_with_the_hub_down_says_how_to_find_out(hub):
    hub.fail("info", 403, times=math.inf)
    with (
        pytest.raises(KeyboardInterrupt) as interruption,
        LastWords(REPO).on_failure(),
        progress.step(UPLOAD),
    ):
        raise KeyboardInterrupt
    assert f"`onnxship releases {REPO}`" in interruption.value.__notes__[0]


def test_an_interrupted_night_names_the_repos_that_it_had_reached(hub, publish, graded):
    night = telling_of_uploads({"first": REPO, "second": "acme/second", "local": None})
    with pytest.raises(KeyboardInterrupt) as interruption, night, progress.step(f"first: {UPLOAD}"):
        tag = publish(graded.good).published.tag
        raise KeyboardInterrupt
    live, others = interruption.value.__notes__
    assert (
        live.startswith(f"As of this run, {REPO} had {tag} live")
        and others == "No other destination was changed."
    )


def test_a_refusal_names_what_stays_live_once():
    inner, outer = LastWords(REPO, before="Live: the last one."), LastWords(REPO)
    with pytest.raises(GateRefused) as refusal, outer.on_failure(), inner.on_failure(), progress.step(UPLOAD):
        raise GateRefused("It is worse.")
    assert str(refusal.value) == "It is worse.\nLive: the last one."


def test_a_release_that_waits_in_a_pull_request_names_the_live_one(publish, graded):
    tag = publish(graded.good, data=graded.rows).published.tag
    for _ in range(2):
        proposed = publish(graded.sharper, data=graded.rows, pull_request=True)
        assert proposed.warnings[-1].startswith(f"As of this run, {REPO} had {tag} live")
