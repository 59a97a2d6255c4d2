"""`diff --data` on real releases. tests/slow/test_diff.py has the other kinds of answer."""

import json
import re
import shutil

import pytest

from onnxship.commands.overviews import print_diff
from onnxship.core.errors import BadInput
from onnxship.core.manifest import MANIFEST, PREDICTOR
from onnxship.data import builtin
from onnxship.diff.comparison import diff_releases
from onnxship.predict.base import SETTINGS_FILE
from onnxship.publish.upload import upload_release
from onnxship.settings import Settings
from support import checkpoints
from support.graded import answers
from support.steps import Steps, write_rows

TEXTS, LABELS = builtin.sentences()[:40], ("negative", "positive")


@pytest.fixture(scope="module")
def release(tiny, tmp_path_factory):
    return (
        Steps.of(tiny("classifier"), variants="fp32", out=tmp_path_factory.mktemp("a") / "out")
        .release()
        .folder
    )


@pytest.fixture
def other(release, tmp_path):
    return shutil.copytree(release, tmp_path / "other")


@pytest.fixture
def diff(tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"body": text, "label": 1} for text in TEXTS])
    asked = Settings.parse({"source": tmp_path, "data": data, "columns": "text=body"})
    return lambda a, b: diff_releases(str(a), str(b), asked)


def test_each_release_reads_with_its_own_tokenizer_and_none_of_its_code_runs(
    release, other, diff, tiny, capsys
):
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]
    plain = list(filter(str.isascii, checkpoints.WORDS))
    mirror = dict(zip(plain, reversed(plain), strict=True))
    words |= {word: words[mirror[word]] for word in mirror}
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    (other / PREDICTOR).write_text("raise SystemExit")
    swapped = [" ".join(mirror.get(it, it) for it in re.findall(r"\w+|\S", text.lower())) for text in TEXTS]
    by_pytorch = zip(
        TEXTS, answers(tiny("classifier"), TEXTS), answers(tiny("classifier"), swapped), strict=True
    )
    expected = [(text, "positive", LABELS[a], LABELS[b]) for text, a, b in by_pytorch if a != b]

    found = diff(release, other)

    assert [(it.input, it.label, it.a, it.b) for it in found.rows.changed] == expected
    assert 0 < len(expected) < found.rows.compared == 40
    print_diff(found)
    assert f"{len(expected)} of 40 answers changed." in capsys.readouterr().out


def test_a_release_from_before_predict_py_answers_alike(release, other, diff):
    for name in (PREDICTOR, SETTINGS_FILE):
        (other / name).unlink()
    rows = diff(other, release).rows
    assert (rows.compared, rows.changed) == (40, []) and not (other / SETTINGS_FILE).exists()


def test_a_destinations_release_is_downloaded(release, diff, tmp_path):
    upload_release(release, str(tmp_path / "shipped"), message="Release")
    rows = diff(tmp_path / "shipped", release).rows
    assert (rows.compared, rows.changed) == (40, [])


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        (SETTINGS_FILE, {"own_code": True}, "of its own code, which is not run"),
        (SETTINGS_FILE, {"predictor": "os.system"}, "does not load"),
        (MANIFEST, {"fingerprints": {"code": "1"}}, "takes tensors"),
        (MANIFEST, {"task": "fill-mask"}, "A is for text-classification and B for fill-mask"),
    ],
)
def test_what_cannot_answer_raw_rows_is_refused(file, changes, message, release, other, diff):
    checkpoints.edit_json(other / file, **changes)
    with pytest.raises(BadInput, match=f"{message}.* Leave out --data"):
        diff(release, other)
