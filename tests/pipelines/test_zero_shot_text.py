import pytest
import transformers

from onnxship.core.errors import BadInput
from onnxship.data import builtin
from support.steps import Steps, run_card_example, task_of, write_rows

LABELS = ["film", "train", "snow"]


def test_the_card_and_the_gate_choose_the_label_that_transformers_pipeline_does(tiny, tmp_path):
    classify = transformers.pipeline("zero-shot-classification", str(tiny("entailer")))
    rows = [
        {
            "text": text,
            "candidate_labels": ", ".join(LABELS),
            "label": classify(text, LABELS)["labels"][0].upper(),
        }
        for text in builtin.sentences()[:7]
    ]
    steps = Steps.of(tiny("entailer"), data=write_rows(tmp_path / "rows.jsonl", rows), out=tmp_path / "out")

    release = steps.release(fp32=1)

    assert len({row["label"] for row in rows}) > 1
    assert next(figure for figure in steps.verdict("fp32").figures if figure.name == "accuracy").value == 1
    assert (
        "The task zero-shot-classification was chosen by the model card's pipeline_tag."
        in release.manifest.notes
    )
    card = run_card_example(release.folder)
    expected, answer = (ask(card["given"], candidate_labels=LABELS) for ask in (classify, card["model"]))
    scores = dict(zip(expected["labels"], expected["scores"], strict=True))
    assert {it["label"]: it["score"] for it in answer} == pytest.approx(scores, abs=1e-4)


def test_pairs_are_read_as_a_text_classifier_reads_them(tiny, tmp_path):
    data = write_rows(
        tmp_path / "rows.jsonl", [{"premise": "a film", "hypothesis": "a train", "label": "neutral"}]
    )
    zero_shot, plain = (
        Steps.of(tiny("entailer"), data=data, task=task).checkpoint for task in (None, "text-classification")
    )
    assert zero_shot.task == "zero-shot-classification" and zero_shot.evidence == plain.evidence


def test_a_model_without_an_entailment_class_stays_a_classifier(tiny):
    assert task_of(tiny("classifier"), task="zero-shot-classification").name == "text-classification"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"candidate_labels": ["film"]}, "two texts or more"),
        ({"candidate_labels": LABELS, "label": "sport"}, "one of the row's"),
    ],
)
def test_wrong_labels_are_refused_by_row(row, message, tiny, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"text": "a film", **row}])
    with pytest.raises(BadInput, match=f"Line 1.*{message}"):
        Steps.of(tiny("entailer"), data=data).checkpoint  # noqa: B018
