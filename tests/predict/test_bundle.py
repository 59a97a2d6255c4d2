"""A release's predict.py is whole, and holds only what its task needs."""

import ast
import json
import subprocess
import sys
from collections import Counter

import pytest
import transformers

from onnxship.core.subclasses import subclasses_in
from onnxship.export.prediction.bundle import bundle, libraries_of
from onnxship.predict.base import Predictor
from onnxship.predict.command import main
from onnxship.predict.ctc import CtcTranscriber
from onnxship.predict.text_classification import TextClassifier
from onnxship.release.folder import check_folder
from support.steps import Steps

KINDS = subclasses_in("onnxship.predict", Predictor)
WITH_LITTLE = """\
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "onnxship", "prefect", "pydantic", "PIL"]))
runpy.run_path(sys.argv.pop(1), run_name="__main__")"""


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    return Steps.of(tiny("classifier"), out=tmp_path_factory.mktemp("predict") / "out").release(fp32=1).folder


def defined_in(tree):
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from (it.id for target in targets for it in ast.walk(target) if isinstance(it, ast.Name))


def test_no_name_in_a_bundle_is_missing_unused_or_defined_twice(tmp_path):
    for kind in KINDS:
        (tmp_path / f"{kind.__name__}.py").write_text(text := bundle(kind))
        assert [name for name, count in Counter(defined_in(ast.parse(text))).items() if count > 1] == []
        assert libraries_of(kind) <= {"numpy", "PIL", "soundfile", "soxr"} and "from onnxship" not in text
    check = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", "F", tmp_path]
    done = subprocess.run(check, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and len(KINDS) > 25, done.stdout


def test_a_bundle_has_nothing_of_other_tasks():
    text, speech = bundle(TextClassifier), bundle(CtcTranscriber)
    assert "class PlainTokenizer" in text and "soundfile" not in text and "class Rules" not in text
    assert "class Recording" in speech and "PlainTokenizer" not in speech and "PIL" not in speech


def test_the_command_answers_with_only_what_the_release_lists(folder, tiny):
    texts = ["The film was a delight.", '{"text": "dull", "text_pair": "the train"}']
    command = [sys.executable, "-c", WITH_LITTLE, folder / "predict.py", "--top-k", "1"]

    done = subprocess.run(command, input="\n".join(texts), capture_output=True, text=True, check=True)

    expected = transformers.pipeline("text-classification", str(tiny("classifier")))(
        [texts[0], json.loads(texts[1])]
    )
    answers = list(map(json.loads, done.stdout.splitlines()))
    assert answers == [[it | {"score": pytest.approx(it["score"], abs=1e-5)}] for it in expected]
    needs = (folder / "requirements.txt").read_text().split()
    assert needs == ["numpy", "onnxruntime", "tokenizers>=0.23,<1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--variant", "q4", "a"], "no q4 file. Choose from: fp32"), (["[1, 2]"], "Give a text")],
)
def test_the_command_says_what_is_wrong(arguments, message, folder, capsys):
    assert main(TextClassifier, ["--folder", str(folder), *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_folder_that_was_imported_from_can_be_replaced(folder):
    (folder / "__pycache__").mkdir()
    (folder / "__pycache__/predict.cpython-311.pyc").touch()
    check_folder(folder)
    (folder / "__pycache__.txt").touch()
    with pytest.raises(Exception, match="did not write"):
        check_folder(folder)
