"""The live files run on today's rows, and a release that answers worse or in another space is stopped."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers as hf

from onnxship.core.errors import GateRefused
from onnxship.data import builtin
from onnxship.publish.live_rows import with_classes
from support import checkpoints
from support.factories import factory_steps
from support.nights import night, retrain
from support.steps import Steps, write_rows

REPO = "acme/tiny-onnx"


def with_other_ids(source, folder):
    """The same model with its vocabulary in another order, so that it answers the same to every text."""
    shutil.copytree(source, folder)
    size = len(checkpoints.VOCABULARY)
    order = [*range(5), *range(size - 1, 4, -1)]
    model = hf.AutoModelForSequenceClassification.from_pretrained(source)
    with torch.no_grad():
        table = model.get_input_embeddings().weight
        table.copy_(table[order])
    model.save_pretrained(folder)
    vocabulary = {checkpoints.VOCABULARY[old]: new for new, old in enumerate(order)}
    hf.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


def test_a_worse_model_is_stopped_though_a_row_has_changed(hub, publish, graded, tmp_path):
    publish(graded.good, data=graded.rows)
    accuracy = next(
        figure.value
        for figure in Steps.of(graded.worse, data=graded.other_rows, variants="fp32").verdict("fp32").figures
        if figure.name == "accuracy"
    )
    fall = f"accuracy of onnx/model.onnx went from 100.00% to {accuracy:.2%} on the same 9 rows"

    with pytest.raises(GateRefused, match=f"(?s){fall}.*--allow metric"):
        publish(graded.worse, data=graded.other_rows, out=tmp_path / "new-worker")

    assert len(hub.repos[REPO].commits) == 1
    assert publish(graded.sharper, data=graded.other_rows).warnings == []
    assert fall in publish(graded.worse, data=graded.other_rows, allow="metric").warnings[0]
    assert publish(graded.good, data=graded.rows).warnings == []


def test_the_live_files_get_their_own_tokenizer(publish, graded, tmp_path):
    """With the new ids, the live model would seem as bad as the new one."""
    publish(with_other_ids(graded.good, tmp_path / "reordered"), data=graded.rows)
    with pytest.raises(GateRefused, match=r"went from 100\.00%"):
        publish(graded.worse, data=graded.other_rows)
    assert publish(graded.good, data=graded.rows).warnings == []


def test_the_live_files_get_the_same_rows_where_some_are_one_input(publish, graded, tmp_path):
    """The tokenizer writes in lower case, so each row in capitals repeats another."""
    texts = [json.loads(line)["text"] for line in graded.rows.read_text().splitlines()]
    data = write_rows(tmp_path / "twice.jsonl", [{"text": it} for it in (*texts, *map(str.upper, texts))])
    publish(with_other_ids(graded.good, tmp_path / "reordered"), data=graded.rows)
    assert publish(graded.good, data=data).warnings == []


def test_without_any_label_a_model_that_gives_one_class_is_stopped(publish, graded, tmp_path):
    data = write_rows(tmp_path / "texts.jsonl", [{"text": text} for text in builtin.sentences()[:12]])
    publish(graded.good, data=data)
    with pytest.raises(GateRefused, match=r"(?s)gives all rows one class.*--allow metric"):
        publish(graded.worse, data=data)
    assert publish(graded.sharper, data=data).published.changed


def test_dropping_the_labels_does_not_let_another_model_through(publish, graded, copy_of):
    publish(graded.good, data=graded.rows)
    with pytest.raises(GateRefused, match=r"(?s)agreement is .*Only labels.*--allow metric"):
        publish(retrain(copy_of("classifier")))
    assert publish(graded.good).warnings == []


def test_a_live_file_that_was_damaged_counts_as_recorded_on_the_same_rows_only(hub, publish, graded):
    publish(graded.good, data=graded.rows)
    hub.repos[REPO].commit({"onnx/model.onnx": b"cut off"})
    with pytest.raises(GateRefused, match=r"went from 100\.00%"):
        publish(graded.worse, data=graded.rows)
    with pytest.raises(GateRefused, match="cannot be compared"):
        publish(graded.worse, data=graded.other_rows)
    assert publish(graded.good, data=graded.other_rows).warnings == []


@pytest.mark.slow
def test_a_renamed_file_is_compared_with_the_one_that_it_replaces(publish, graded):
    publish(graded.good, data=graded.rows, name="earlier")
    with pytest.raises(GateRefused, match=r"earlier\.onnx went from 100\.00% to \S+ in onnx/model\.onnx"):
        publish(graded.worse, data=graded.other_rows, allow="variants")


@pytest.mark.parametrize(
    ("wanted", "scores"),
    [("cab", [3, 1, 2]), ("abx", [1, 2, 3]), ("xabc", [-np.inf, 1, 2, 3]), ("ac", [1, 3])],
)
def test_the_live_scores_are_read_by_the_names_of_their_classes(wanted, scores):
    model = with_classes(lambda _: {"logits": np.array([[1.0, 2, 3]])}, list("abc"), list(wanted))
    assert model({})["logits"][0].tolist() == np.nan_to_num(scores).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "passes"), [({}, False), ({"metric_drop": 0.2}, True)])
def test_a_factorys_own_metric_is_held_to_the_budget(budget, passes, hub, tmp_path):
    def release(scale, count):
        code = f"""
            class Scaled(nn.Module):
                def forward(self, x):
                    return x * {scale}
            samples = [{{"x": torch.ones(2, 2 + n % 5, 32)}} for n in range({count})]
            score = lambda ours, label: (ours["y"].mean() - label).abs()
            error = Metric("error", score, against="labels", higher_is_better=False)
        """
        returned = f"[graph(module=Scaled(), samples=samples, labels=[1.0] * {count}, metrics=[error])]"
        settings = factory_steps(tmp_path, returned, code).settings
        options = {"factory": settings.factory, "out": settings.out, "budget": budget}
        return night(settings.source, **options, push=REPO, variants="fp32")

    release(1.5, 12)
    if passes:
        assert release(1.6, 13).published.changed
    else:
        with pytest.raises(GateRefused, match=r"error of onnx/net\.onnx went from 0\.5 to 0\.6"):
            release(1.6, 13)


def test_a_changed_embedding_space_is_stopped(hub, publish, copy_of, tmp_path):
    """The last word of the vocabulary is in a row, and in none of the test vectors."""
    encoder, word = copy_of("encoder"), checkpoints.VOCABULARY[-1]
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": f"{word} {it}"} for it in builtin.sentences()[:4]])
    vectors = json.loads((publish(encoder, data=rows).folder / "test_vectors.json").read_text())["vectors"]
    assert not any(len(checkpoints.VOCABULARY) - 1 in it["inputs"]["input_ids"]["values"] for it in vectors)

    table = np.ones((len(checkpoints.VOCABULARY), 1), np.float32)
    table[-1] = -1
    retrain(encoder, "embeddings.word_embeddings.weight", table)
    with pytest.raises(GateRefused, match=r"(?s)embedding space changed.*cosine.*--allow embeddings"):
        publish(encoder, data=rows)
    assert len(hub.repos[REPO].commits) == 1
    assert "Embed stored items again" in publish(encoder, data=rows, allow="embeddings").warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("sentence_encoder", {"variants": "int8", "budget": {"cosine": 0.99}}),
        ("sentence_encoder", {"target": "android"}),
        ("scaled_table", {"part": "embeddings"}),
        ("image_encoder", {}),
        ("voice_encoder", {}),
        ("clip", {}),
    ],
)
def test_every_kind_of_embedder_may_be_saved_again_but_not_retrained(kind, options, publish, copy_of):
    from safetensors.torch import load_file, save_file

    source = copy_of(kind)
    publish(source, **options)
    checkpoints.edit_json(source / "config.json", saved="again")
    assert publish(source, **options).warnings == []

    for shard in source.glob("*.safetensors"):
        weights = {name: it * 1.2 if it.is_floating_point() else it for name, it in load_file(shard).items()}
        save_file(weights, shard, metadata={"format": "pt"})
    with pytest.raises(GateRefused, match=r"(?s)embedding space changed.*--allow embeddings\."):
        publish(source, **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tagger", "transcriber", "listener"])
def test_other_tasks_are_scored_with_their_own_processors(kind, publish, copy_of, tmp_path):
    """Each is as good as the live one, so that only a fault in running the live files could stop it."""
    import soundfile

    if kind == "tagger":
        sentences = [text.split() for text in builtin.sentences()[:9]]
        rows = [{"tokens": words, "tags": ["B-LOC" for _ in words]} for words in sentences]
    else:
        rows = [{"audio": f"{number}.wav", "text": "the tin"} for number in range(9)]
        for number, row in enumerate(rows):
            soundfile.write(
                tmp_path / row["audio"], np.random.default_rng(number).normal(0, 0.1, 8000), 16000
            )
    source = copy_of(kind)
    first = publish(source, data=write_rows(tmp_path / "rows.jsonl", rows))
    assert any(figure.reference is not None for figure in first.manifest.verdicts[0].figures)
    checkpoints.edit_json(source / "config.json", saved="again")

    release = publish(source, data=write_rows(tmp_path / "rows.jsonl", rows[1:]))

    assert release.published.changed and release.warnings == []
