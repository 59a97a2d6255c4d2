"""What a night says of a model: how it does beside the release before it, and which release stays."""

import logging

import pytest

from onnxship.catalog.outcome import Outcome, summarize
from onnxship.core.errors import BadInput
from onnxship.flows.model import what_stands
from onnxship.release.pages import no_release_page, verdict_page
from onnxship.settings import Settings
from support.nights import night

REPO = "acme/tiny-onnx"


def test_a_fall_on_the_labels_is_in_the_summary(graded, tmp_path):
    def outcome(source, rows=graded.rows):
        return Outcome.of("mood", night(source, data=rows, variants="fp32", out=tmp_path / "out"))

    first, worse, again = outcome(graded.good), outcome(graded.worse), outcome(graded.worse)

    fallen = again.row["On labels"]
    assert first.row["On labels"] == "accuracy 100.00%" != fallen and "was" not in fallen
    assert worse.row["On labels"] == f"{fallen} (was 100.00%)" and worse.row["On labels"] in worse.sentences
    assert worse.row["Against the checkpoint"] == "exact"
    assert summarize([first, worse, again]) == "2 rebuilt, 1 unchanged. Worse on the labels: mood."

    assert not outcome(graded.good).is_worse
    elsewhere = outcome(graded.worse, graded.other_rows)
    assert elsewhere.row["On labels"].endswith("(was 100.00%, on other rows)") and not elsewhere.is_worse


def test_a_new_worker_compares_with_the_live_release(publish, graded, tmp_path):
    publish(graded.good, data=graded.rows)
    release = publish(graded.worse, data=graded.rows, allow="metric", out=tmp_path / "empty")
    assert Outcome.of("mood", release).row["On labels"].endswith("(was 100.00%)")
    assert "previous" not in release.model_dump()


def test_a_run_speaks_of_the_live_release_only_as_of_its_own_time(publish, graded):
    tag = publish(graded.good, data=graded.rows).published.tag
    unchanged = publish(graded.good, data=graded.rows)

    assert Outcome.of("mood", unchanged).message == f"Unchanged. Already published: {REPO} at {tag}."
    page = verdict_page(unchanged)
    assert "As of this run, the release of classifier was in" in page and "live" not in page.lower()


def test_a_failure_names_the_release_that_stays_first(publish, graded, tmp_path):
    def stands(**options):
        return what_stands(Settings.parse({"source": "./absent", "out": tmp_path / "out", **options}))

    assert stands() == ""
    tag = publish(graded.good, data=graded.rows).published.tag

    assert stands().endswith("out had the release of classifier that was built on 2020-01-01 at 00:00 UTC.")
    page = no_release_page("mood", ["There is no folder."], live=stands(push=REPO))
    assert page.startswith(f"## No new release of mood\n\n**As of this run, {REPO} had {tag} live, made of")


@pytest.mark.parametrize("logger", ["prefect.flow_runs", "prefect.task_runs"])
def test_only_an_error_that_was_not_foreseen_is_logged_with_its_traceback(logger):
    ours, other = (
        logging.makeLogRecord({"msg": "Encountered %r", "args": (it,), "exc_info": (type(it), it, None)})
        for it in (BadInput("98% is 0.98. Write that."), KeyError("bug"))
    )
    assert all(map(logging.getLogger(logger).filter, (ours, other)))
    assert (ours.getMessage(), ours.exc_info) == ("98% is 0.98. Write that.", None)
    assert other.exc_info[0] is KeyError


@pytest.mark.parametrize(("way_in", "place"), [("form", "field `options`"), ("catalog", "the nightly form")])
def test_a_page_with_advice_says_where_to_follow_it(way_in, place):
    assert place in no_release_page("mood", ["Pass --allow labels."], way_in=way_in)
    assert place not in no_release_page("mood", ["Check the path."], way_in=way_in)
