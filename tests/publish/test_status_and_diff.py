"""`status` and `diff` on each kind of destination. tests/status and tests/diff have the rest."""

from onnxship.diff.comparison import diff_releases
from onnxship.settings import Settings
from onnxship.status.survey import survey
from support.histories import catalog_of, manifest_of, put, roll_back


def test_both_see_a_rollback(place, tmp_path):
    good = put(place.name, manifest_of(0))
    bad = put(place.name, manifest_of(1, accuracy=0.5), labels=("negative", "glad"))
    roll_back(place.name)

    (model,) = survey(catalog_of(tmp_path, a=place.name)).models
    found = diff_releases(place.name, f"{place.name}@{bad}", Settings.parse({"source": tmp_path}))

    assert (model.live, model.held, [it.value for it in model.series("metric")]) == (good, [bad], [0.9, 0.5])
    assert model.since >= model.releases[1].published
    assert [(it.a, it.b) for it in found.differences if it.topic == "labels"] == [("positive", "glad")]
