"""Every task, from a tiny checkpoint to a release that is used as its card says."""

import pickle
from unittest import mock

import numpy as np
import onnx
import pytest
import soundfile
import transformers

from onnxship.core.model_files import read_json
from onnxship.data import builtin
from onnxship.data.row import Row
from onnxship.export.pretrained.batches import Batches
from onnxship.gate.cases import read_case
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.selection import select_samples
from onnxship.runtimes.onnx_runtime import Session
from support.checkpoints import edit_json
from support.steps import Steps, contents, run_card_example, task_of, write_rows

B, S = "batch_size", "sequence_length"
MASKED = {"input_ids": [B, S], "attention_mask": [B, S]}
BERT = MASKED | {"token_type_ids": [B, S]}
AUDIO = {"input_values": [B, S]}
PIXELS = {"pixel_values": [B, 3, 32, 32]}
HIDDEN = {"last_hidden_state": [B, S, 32]}
SPEECH = "automatic-speech-recognition"

KINDS = {
    "classifier": ("text-classification", "agreement", BERT | {"logits": [B, 2]}),
    "multi_label": ("text-classification", "agreement", MASKED | {"logits": [B, 3]}),
    "reranker": ("text-classification", "rank_correlation", BERT | {"logits": [B, 1]}),
    "left_padded": ("text-classification", "agreement", MASKED | {"logits": [B, 2]}),
    "tagger": ("token-classification", "agreement", BERT | {"logits": [B, S, 3]}),
    "answerer": ("question-answering", "agreement", BERT | {"start_logits": [B, S], "end_logits": [B, S]}),
    "mask_filler": ("fill-mask", "agreement", BERT | {"logits": [B, S, 353]}),
    "encoder": ("feature-extraction", "cosine", BERT | HIDDEN),
    "sentence_encoder": ("feature-extraction", "cosine", BERT | HIDDEN | {"sentence_embedding": [B, 16]}),
    "transcriber": (SPEECH, "word_error", AUDIO | {"logits": [B, "num_frames", 12]}),
    "phoneme_transcriber": (
        SPEECH,
        "token_error",
        AUDIO | {"attention_mask": [B, S], "logits": [B, "num_frames", 12]},
    ),
    "audio_classifier": (
        "audio-classification",
        "agreement",
        AUDIO | {"attention_mask": [B, S], "logits": [B, 3]},
    ),
    "image_classifier": ("image-classification", "agreement", PIXELS | {"logits": [B, 3]}),
    "image_encoder": ("image-feature-extraction", "cosine", PIXELS | {"last_hidden_state": [B, 17, 32]}),
}
WITHOUT_A_PIPELINE = ("answerer", "encoder", "sentence_encoder", "image_encoder")


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_becomes_a_usable_release(kind, tiny, tmp_path, capsys):
    task, main_figure, interface = KINDS[kind]
    steps = Steps.of(tiny(kind), out=tmp_path / "release")
    release = steps.release()

    (graph,) = release.manifest.graphs
    assert release.manifest.task == task
    assert {tensor.name: tensor.shape for tensor in graph.inputs + graph.outputs} == interface
    fp32, int8 = graph.variants
    assert fp32.released
    assert int8.figures[0].name == main_figure
    assert (release.folder / int8.file).exists() == int8.passed
    assert int8.recipe.search.trials[0].name.startswith("static" if kind == "image_classifier" else "dynamic")
    assert max(figure.value for figure in int8.figures if figure.name == "relative_error") < 0.2

    first, second = (read_case(path).expected for path in steps.exported.cases("model").paths("held-out")[:2])
    assert not all(np.array_equal(first[name], second[name]) for name in first)

    assert {node.domain for node in onnx.load(release.folder / fp32.file).graph.node} == {""}
    for name, content in contents(release.folder).items():
        assert str(tmp_path.parent).encode() not in content and b"site-packages" not in content, name

    (agreement,) = (figure for figure in fp32.figures if figure.name == "answer_agreement")
    assert agreement.count >= 2 and ("pipeline" in agreement.note) == (kind not in WITHOUT_A_PIPELINE)
    capsys.readouterr()
    assert set(run_card_example(release.folder)["outputs"]) == {tensor.name for tensor in graph.outputs}
    assert capsys.readouterr().out.strip()


def run_fp32(steps, inputs):
    return Session(steps.optimized.plain("model"), 1)(
        {name: np.asarray(value) for name, value in inputs.items()}
    )


@pytest.mark.parametrize("kind", ["classifier", "left_padded"])
def test_a_ragged_batch_of_pairs_matches_transformers_row_by_row(kind, tiny):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny(kind))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny(kind))
    pairs = [("dull", "the film was a delight"), ("two dogs are running across a snowy field", "the train")]
    batch = tokenizer(pairs, padding=True, return_tensors="np")
    assert batch["attention_mask"][0, 0] == (kind != "left_padded")

    logits = run_fp32(Steps.of(tiny(kind)), batch)["logits"]

    for row, pair in zip(logits, pairs, strict=True):
        alone = model(**tokenizer(*pair, return_tensors="pt")).logits[0]
        np.testing.assert_allclose(row, alone.detach(), atol=1e-4)


@pytest.mark.parametrize("kind", ["transcriber", "phoneme_transcriber"])
def test_ragged_clips_match_transformers_with_and_without_a_mask(kind, tiny):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(tiny(kind))
    clips = [
        soundfile.read(clip)[0][:length] for clip, length in zip(builtin.clips(), (9000, 21000), strict=False)
    ]
    batch = extractor(clips, sampling_rate=16000, padding=True, return_tensors="pt")
    batch = {name: value if value.is_floating_point() else value.long() for name, value in batch.items()}
    expected = transformers.AutoModelForCTC.from_pretrained(tiny(kind))(**batch).logits.detach()

    np.testing.assert_allclose(run_fp32(Steps.of(tiny(kind)), batch)["logits"], expected, atol=1e-3)


def test_a_bare_picture_size_is_spelt_out_for_transformers_js(copy_of):
    folder = copy_of("image_classifier")
    edit_json(folder / "preprocessor_config.json", size=32)
    task_of(folder).save_files(folder)
    assert read_json(folder / "preprocessor_config.json")["size"] == {"shortest_edge": 32}


def test_the_gate_tries_shapes_that_were_not_traced(tiny):
    cases = Steps.of(tiny("reranker")).exported.cases("model")
    masks = {
        group: read_case(cases.paths(group)[0]).inputs["attention_mask"]
        for group in ("shortest", "longest", "ragged")
    }
    assert masks["shortest"].shape == (1, 3)
    assert masks["longest"].shape == (1, 64)
    assert len(masks["ragged"]) == 3 and not masks["ragged"].all()


def test_a_tied_table_is_stored_once(tiny):
    steps = Steps.of(tiny("mask_filler"))
    for path in (steps.optimized.plain("model"), steps.candidates.folder / "onnx/model_quantized.onnx"):
        tables = [tensor for tensor in onnx.load(path).graph.initializer if sorted(tensor.dims) == [32, 353]]
        assert len(tables) == 1


def test_labels_are_scored_by_id_or_name_and_unknown_ones_are_counted(tiny, tmp_path):
    classify = transformers.pipeline("text-classification", str(tiny("classifier")))
    texts = builtin.sentences()[:7]
    given = [answer["label"] for answer in classify(texts)]
    ids = [["negative", "positive"].index(label) for label in given]
    labels = [given[0], given[1].upper(), ids[2], str(ids[3]), 1 - ids[4], "neutral", None]
    rows = [{"text": text, "label": label, "extra": []} for text, label in zip(texts, labels, strict=True)]
    rows.append({"text": "dull " * 100})
    steps = Steps.of(
        tiny("classifier"), data=write_rows(tmp_path / "rows.jsonl", rows[:1] + rows[:6] + rows[7:])
    )

    (accuracy,) = (figure for figure in steps.verdict("fp32").figures if figure.name == "accuracy")

    assert (accuracy.name, accuracy.value, accuracy.reference, accuracy.count) == ("accuracy", 0.8, 0.8, 5)
    assert steps.exported.notes == [
        "1 of 7 rows were longer than the gate tests, and were cut for it.",
        "1 labels in the data are not among the model's, and were not scored.",
    ]


def truth_of(folder, tmp_path, row):
    task = task_of(folder, data=tmp_path / "rows.jsonl")
    return task.encode_row(task.read(Row(row, "Line 1")))[1]


def test_tags_land_on_each_words_first_token(tiny, tmp_path):
    row = {"tokens": ["the", "3.5", "Lisbon"], "tags": ["O", 2, "B-LOC"]}
    assert truth_of(tiny("tagger"), tmp_path, row) == [(1, 0), (2, 2), (5, 1)]


def test_an_answer_is_looked_for_in_the_context_only(tiny, tmp_path):
    row = {"question": "what train ?", "context": "From Lisbon", "answers": {"text": ["Lisbon"]}}
    assert truth_of(tiny("answerer"), tmp_path, row) == {
        "first_token": 5,
        "offsets": [(0, 4), (5, 11)],
        "text": "From Lisbon",
        "answers": ["Lisbon"],
    }


@pytest.mark.parametrize("label", [["news", "food"], [0, 2], [1, 0, 1], [1.0, 0.0, 1.0]])
def test_several_labels_can_be_names_ids_or_flags(label, tiny, tmp_path):
    assert truth_of(tiny("multi_label"), tmp_path, {"text": "dull", "label": label}) == [0, 2]


def test_a_stereo_clip_at_another_rate_is_mixed_and_resampled(tiny, tmp_path):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate) / 2

    soundfile.write(tmp_path / "stereo.wav", np.stack([tone(44100)] * 2, axis=1), 44100)
    task = task_of(tiny("transcriber"))

    read, made = (
        task.reader.encode([Sample(clip, "")]).tensors["input_values"]
        for clip in (tmp_path / "stereo.wav", tone(16000))
    )

    np.testing.assert_allclose(read[0, 100:-100], made[0, 100:-100], atol=0.01)


@pytest.mark.parametrize(("resizes", "sizes"), [(True, []), (False, [(96, 64), (448, 672)])])
def test_extreme_pictures_are_tried_only_if_the_model_sees_their_size(resizes, sizes, tiny, copy_of):
    folder = tiny("image_classifier") if resizes else copy_of("image_classifier")
    if not resizes:
        transformers.ConvNextImageProcessorPil(do_resize=False).save_pretrained(folder)
    paths = Steps.of(folder).exported.cases("model").paths("shortest", "longest")
    assert [read_case(path).inputs["pixel_values"].shape[2:] for path in paths] == sizes


def test_a_classifier_has_enough_built_in_rows_for_close_calls_and_keeps_its_fingerprint(tiny):
    many, few = (select_samples(task_of(tiny("classifier"), **it)) for it in ({}, {"max_samples": 48}))
    assert 4 / len(many.held_out) <= 0.02 and many.evidence.held_out == len(many.held_out)
    # Holds know a model by these: the data's fingerprint, and the first rows, which are its test vectors.
    assert many.evidence.fingerprint == few.evidence.fingerprint
    assert len(few.held_out) == 36 and many.held_out[:36] == few.held_out


def test_a_selection_holds_all_that_reading_found_and_leaves_nothing_in_the_task(tiny, tmp_path):
    rows = [{"text": text, "label": "neutral"} for text in builtin.sentences()[:3]]
    task = task_of(tiny("classifier"), data=write_rows(tmp_path / "rows.jsonl", rows))
    first, second = select_samples(task), select_samples(task)
    assert first.unknown_labels == 3 and pickle.loads(pickle.dumps(first)) == second


@pytest.mark.parametrize(("room", "times"), [(1 << 20, 1), (0, 2)])
def test_a_row_is_encoded_once_if_its_tensors_may_be_kept(room, times, tiny, monkeypatch):
    monkeypatch.setattr("onnxship.export.feeding.KEPT_BYTES", room)
    task = task_of(tiny("classifier"), max_samples=12)
    task.encode_row = mock.Mock(wraps=task.encode_row)
    batches = Batches(task, selection := select_samples(task))

    batches.drop_repeats()
    assert "held-out-batch" in {batch.group for batch in batches}

    encoded = [call.args[0] for call in task.encode_row.call_args_list]
    assert {encoded.count(sample) for sample in selection.held_out} == {times}
