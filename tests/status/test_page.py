"""The page and its charts. tests/slow/test_accessibility.py looks at them in a browser."""

import math
from datetime import UTC, datetime

from onnxship.release.readings import readings_of
from onnxship.status.board import Board
from onnxship.status.record import ModelStatus, Night, Summary
from onnxship.status.survey import survey
from onnxship.status.trend import HEIGHT, trend_of
from support.histories import catalog_of, manifest_of, put
from support.pages import MARKUP, Page


def model_of(*manifests):
    releases = [
        Summary(name=str(day), published=it.created, readings=readings_of(it))
        for day, it in enumerate(manifests)
    ]
    return ModelStatus(model="a", place="a", live=releases[-1].name, releases=releases)


def places(points):
    return [point.x for point in points]


def test_only_what_was_measured_alike_is_joined():
    model = model_of(
        manifest_of(0, ms=10, accuracy=0.99, rows="easy"),
        manifest_of(1, ms=40, accuracy=0.8, cpu="Xeon"),
        manifest_of(2, ms=11, accuracy=0.81),
    )
    metric, speed, size = (trend_of(model, kind) for kind in ("metric", "speed", "size"))
    assert (places(metric.joined), places(metric.apart), metric.change) == ([1, 2], [0], "was 80.00%")
    assert (places(speed.joined), places(speed.apart), speed.change) == ([0, 2], [1], "was 10 ms")
    assert (places(size.joined), size.change, speed.bars[1]) == ([0, 1, 2], "as before", "·")


def test_a_time_on_other_inputs_is_not_compared_and_another_metric_is_not_drawn():
    longer, other_metric = manifest_of(0), manifest_of(1, ms=20)
    longer.graphs[0].timed_shapes = other_metric.graphs[0].timed_shapes = {"input": [512]}
    next(it for it in other_metric.verdicts[1].figures if it.name == "accuracy").name = "wer"
    model = model_of(longer, other_metric, manifest_of(2))
    speed, metric = trend_of(model, "speed"), trend_of(model, "metric")
    assert (places(speed.apart), speed.change) == ([0, 1], "first timed this way")
    assert places(metric.joined + metric.apart) == [0, 2]


def test_noise_looks_flat_and_a_fall_does_not():
    def drop(kind, before, after):
        first, second = trend_of(model_of(manifest_of(0, **before), manifest_of(1, **after)), kind).joined
        return abs(second.y - first.y) / HEIGHT

    assert drop("metric", {"accuracy": 0.902}, {"accuracy": 0.9}) <= 0.05
    assert drop("speed", {"ms": 10.4}, {"ms": 10}) <= 0.05
    assert drop("metric", {"accuracy": 0.95}, {"accuracy": 0.9}) == 1
    assert readings_of(manifest_of(0, accuracy=math.nan)).metric is None


def test_every_release_has_its_own_report_and_all_text_stays_text(place, tmp_path):
    catalog, names = catalog_of(tmp_path, a=place("a")), []
    for day in range(7):
        manifest = manifest_of(day, cpu=MARKUP)
        manifest.source.name = manifest.verdicts[1].figures[0].name = f"{MARKUP}{day}"
        names.append(put(place("a"), manifest, report=MARKUP))
    Board(catalog).add_nights({"a": Night(status="failed", detail=MARKUP, ended=datetime.now(UTC))})

    path = survey(catalog).page

    page = Page(path.read_text())
    assert f"The last night failed: {MARKUP}" in page.text and f"{MARKUP}6 at" in page.text
    assert not page.tags & {"script", "img", "link"} and "src" not in page.attributes
    assert list(page.links) == names[::-1]
    for day, name in enumerate(names):
        report = Page((path.parent / page.links[name]).read_text())
        assert f"{MARKUP}{day} in ONNX" in report.text and not report.tags & {"script", "img"}
