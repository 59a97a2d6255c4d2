"""`--paths` on the Hub, where apps load what it names."""

import pytest

from onnxship.core.errors import GateRefused
from onnxship.publish.recheck import recheck
from onnxship.publish.review import compare_records
from onnxship.publish.rollback import choose_release, restore_release

REPO, FP32, AT_ROOT = "acme/tiny-onnx", "onnx/model.onnx", "recommended=model.onnx"


def test_a_path_is_published_kept_verified_and_rolled_back(hub, publish, graded, tmp_path):
    publish(graded.good)
    repo = hub.repos[REPO]
    assert publish(graded.good, paths=AT_ROOT).reasons == ["settings"]
    assert repo.files()["model.onnx"] == repo.files()[FP32]
    elsewhere = publish(graded.good, paths=AT_ROOT, out=tmp_path / "other")
    assert elsewhere.status == "unchanged" and len(repo.commits) == 2

    (elsewhere.folder / "model.onnx").write_bytes(b"damaged")
    with pytest.raises(GateRefused, match=r"- model\.onnx does not have the hash"):
        recheck(str(elsewhere.folder), None)

    with pytest.raises(GateRefused, match=r"(?s)- model\.onnx would disappear.*--allow variants\."):
        publish(graded.good, paths="recommended=v2/model.onnx")
    publish(graded.good, paths="recommended=v2/model.onnx", allow="variants")
    assert "model.onnx" not in repo.files() and "v2/model.onnx" in repo.files()

    (warning,) = restore_release(REPO, choose_release(REPO, None)).warnings
    assert "gone: v2/model.onnx" in warning and "v2/model.onnx" not in repo.files()
    assert repo.files()["model.onnx"] == repo.files()[FP32]


@pytest.mark.slow
def test_another_tools_file_at_the_path_is_compared_replaced_and_restored(hub, publish, graded):
    before = {path.removeprefix("onnx/"): data for path, data in graded.by_hand.items()}
    hub.seed(REPO, before)
    with pytest.raises(GateRefused, match=r"(?s)accuracy of model\.onnx went from.*--allow metric\."):
        publish(graded.worse, data=graded.rows, paths=AT_ROOT)

    assert publish(graded.good, data=graded.rows, paths=AT_ROOT).warnings == []
    assert hub.repos[REPO].files()["model.onnx"] != before["model.onnx"]

    restore_release(REPO, choose_release(REPO, None))
    assert before.items() <= hub.repos[REPO].files().items() and FP32 not in hub.repos[REPO].files()


def test_a_path_that_goes_to_another_graph_is_compared_with_it(publish, graded):
    live = publish(graded.good, paths=AT_ROOT, push=None).manifest
    new, other = live.model_copy(deep=True), live.graphs[0].model_copy(deep=True)
    other.name, other.outputs[0].name = "other", "vectors"
    other.variants[0].graph, other.variants[0].file = "other", "onnx/other.onnx"
    new.graphs.append(other)
    assert list(compare_records(live, new)) == []

    new.copies["model.onnx"] = "onnx/other.onnx"
    (change,) = compare_records(live, new)
    assert change.kind == "outputs" and "of model.onnx were logits" in change.text
