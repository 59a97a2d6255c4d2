"""What the user wrote into a README keeps its bytes, or the run is refused."""

import shutil

import pytest

from onnxship.core.errors import BadInput
from onnxship.publish.preflight import load_and_plan
from onnxship.publish.rollback import choose_release, restore_release
from support.steps import Steps

REPO = "acme/tiny-onnx"
CP1252 = "\nCafé für Zoë.\n".encode("cp1252")


def append(folder, text):
    (readme := folder / "README.md").write_bytes(written := readme.read_bytes() + text)
    return readme, written


def test_a_folders_readme_in_another_encoding_is_refused_before_the_export_and_after(publish, graded):
    folder = publish(graded.good, push=None).folder
    readme, written = append(folder, CP1252)
    assert publish(graded.good, push=None).status == "unchanged"

    steps = Steps.of(graded.good, data=graded.rows, variants="fp32", out=folder)
    for step in (lambda: load_and_plan(steps.settings), steps.release):
        with pytest.raises(BadInput, match="Save it as UTF-8"):
            step()
    assert readme.read_bytes() == written


def test_line_endings_are_kept(publish, graded):
    readme, _ = append(publish(graded.good, push=None).folder, b"\r\nOne\r\nTwo\r\n")
    publish(graded.good, data=graded.rows, push=None)
    assert readme.read_bytes().endswith(b"\r\nOne\r\nTwo\r\n")


def test_a_download_of_the_live_release_destroys_neither_side(hub, publish, graded, tmp_path):
    readme, written = append(publish(graded.good, push=None, data=graded.rows).folder, CP1252)
    publish(graded.good, out=tmp_path / "elsewhere")
    with pytest.raises(BadInput, match="Save it as UTF-8"):
        publish(graded.good)
    assert readme.read_bytes() == written

    repo = hub.repos[REPO]
    repo.commit({"README.md": repo.files()["README.md"] + CP1252})
    assert (publish(graded.good, out=tmp_path / "worker").folder / "README.md").read_bytes().endswith(CP1252)
    with pytest.raises(BadInput, match=f"README.md in {REPO} is not UTF-8"):
        load_and_plan(Steps.of(graded.sharper, push=REPO, out=tmp_path / "new").settings)


@pytest.mark.parametrize("readme", [None, "Rewritten, without a card.\n"])
def test_a_folder_keeps_its_text_when_the_repo_has_lost_its_card(hub, publish, graded, readme):
    folder = publish(graded.good).folder
    append(folder, b"Ours.\n")
    shutil.rmtree(folder / "onnx")
    hub.repos[REPO].commit({"README.md": readme})
    publish(graded.good)
    assert (folder / "README.md").read_text().strip() == "Ours."


def test_a_rollback_goes_through_and_leaves_such_a_readme_alone(hub, publish, graded):
    first = publish(graded.good, data=graded.rows)
    publish(graded.sharper, data=graded.rows)
    repo = hub.repos[REPO]
    repo.commit({"README.md": (written := repo.files()["README.md"] + CP1252)})

    restored = restore_release(REPO, choose_release(REPO, None))

    assert restored.tag == first.published.tag and "not UTF-8" in restored.warnings[0]
    assert repo.files()["README.md"] == written
