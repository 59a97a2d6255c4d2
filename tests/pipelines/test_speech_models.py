"""Speech models other than wav2vec2 with a stock head, as transformers 5 saves them."""

import re
import shlex
import shutil
import textwrap
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from onnxship import graph_of
from onnxship.core.errors import BadInput
from onnxship.core.model_files import read_json
from onnxship.data import builtin
from onnxship.export.loading import load_model
from onnxship.export.network import as_torch
from onnxship.pipelines.audio_features import AudioFeatures
from onnxship.predict.session import Session
from support import checkpoints
from support.steps import Steps, assert_card_generates_as, load_predict, task_of, write_rows

RATE = 16000
QUICK = {"variants": "fp32", "max_samples": 2, "threads": 1}
AUTHORS_FILE = """\
import torch, transformers

class {name}(transformers.Wav2Vec2PreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.wav2vec2 = transformers.Wav2Vec2Model(config)
        self.{head} = torch.nn.ModuleDict({{"dense": torch.nn.Linear(config.hidden_size, 3)}})
        self.post_init()

    def forward(self, input_values, attention_mask=None):
        frames = self.wav2vec2(input_values, attention_mask).last_hidden_state
        return self.{head}.dense(frames[:, 0].tanh())
"""


def clip(folder, samples):
    (path := folder / f"{samples}.flac").write_bytes(builtin.speech(samples / RATE, RATE))
    return path


def features(checkpoint, *paths):
    clips = [soundfile.read(path, dtype="float32")[0] for path in paths]
    extractor = hf.AutoFeatureExtractor.from_pretrained(checkpoint)
    return extractor(clips, sampling_rate=RATE, padding=True, return_tensors="pt")


def in_a_padded_batch(release, checkpoint, folder):
    """The inputs, and what the fp32 file gives for them."""
    inputs = features(checkpoint, clip(folder, 9000), clip(folder, 30000), clip(folder, 20000))
    session = Session(release.folder / "onnx/model.onnx", 1, ["CPUExecutionProvider"])
    return inputs, session({name: tensor.numpy() for name, tensor in inputs.items()})


def checked_against(steps):
    return {vector.library for vector in steps.exported.raw_vectors()}


def authors_checkpoint(folder, name, head="classifier"):
    (folder / "my_model.py").write_text(code := AUTHORS_FILE.format(name=name, head=head))
    exec(code, variables := {"__name__": __name__})
    checkpoints.speech_encoder(folder / "model", variables[name])
    return variables[name].from_pretrained(folder / "model")


@pytest.mark.parametrize("options", [{"opset": 17}, pytest.param({}, marks=pytest.mark.slow)])
@torch.no_grad()
def test_parakeet_gives_its_librarys_words_at_the_times_of_their_frames(options, tiny, tmp_path):
    """An older opset is traced by TorchScript, in a fraction of the time."""
    steps = Steps.of(folder := tiny("parakeet"), out=tmp_path / "out", **QUICK, **options)
    release, model = steps.release(), hf.AutoModelForCTC.from_pretrained(folder)
    predictor, processor = load_predict(release.folder).Model(), hf.AutoProcessor.from_pretrained(folder)
    assert checked_against(steps) == {"generate()"}

    # The model masks the last frame of the second clip.
    for path in (clip(tmp_path, 50000), clip(tmp_path, 40 * 1280 + 80)):
        (tokens,) = model.generate(**features(folder, path)).tolist()
        answer = predictor(path)
        assert answer["text"].split() == processor.decode(tokens).split() and len(answer["chunks"]) > 3
        for word in answer["chunks"]:
            first, end = (round(seconds / 0.08, 3) for seconds in word["timestamp"])
            assert first % 1 == end % 1 == 0
            assert processor.decode(tokens[int(first) : int(end)]).strip() == word["text"]

    inputs, outputs = in_a_padded_batch(release, folder, tmp_path)
    np.testing.assert_allclose(outputs["logits"], model(**inputs).logits, atol=1e-3)

    # In chunks, each frame is kept once. This stand-in for the graph writes a word in each.
    def a_word_a_frame(inputs):
        frames = -(-inputs["input_features"].shape[1] // 8)
        return {"logits": np.eye(12)[None, 2 + np.arange(frames) % 2]}

    predictor.graphs["model"] = mock.Mock(
        side_effect=a_word_a_frame, shapes={}, fixed_length=lambda name: None
    )
    words = predictor(clip(tmp_path, 200 * 1280), chunk_length_s=4.8)["chunks"]
    assert [word["timestamp"][0] for word in words] == pytest.approx(0.08 * np.arange(200))


@pytest.mark.slow
@torch.no_grad()
def test_a_checkpoint_of_pretraining_gives_its_encoders_frames(tmp_path):
    checkpoints.speech_encoder(folder := tmp_path / "model", hf.Wav2Vec2ForPreTraining)
    release = Steps.of(folder, out=tmp_path / "out", **QUICK).release()
    encoder, path = hf.Wav2Vec2ForPreTraining.from_pretrained(folder).wav2vec2, clip(tmp_path, 20000)

    (frames,) = load_predict(release.folder).Model()(path).values()
    assert release.manifest.task == "feature-extraction"
    np.testing.assert_allclose(frames, encoder(**features(folder, path)).last_hidden_state[0], atol=1e-3)
    inputs, outputs = in_a_padded_batch(release, folder, tmp_path)
    np.testing.assert_allclose(outputs["last_hidden_state"], encoder(**inputs).last_hidden_state, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "task"),
    [("speech_encoder", None), ("transcriber", "feature-extraction"), ("parakeet", "feature-extraction")],
)
def test_feature_extraction_reads_sound_where_the_model_does(kind, task, tiny):
    opened = task_of(tiny(kind), task=task)
    model, unfilled = load_model(opened)
    assert isinstance(opened.head, AudioFeatures) and model.base_model is model and not unfilled


@pytest.mark.parametrize("kind", ["parakeet", "speech_translator"])
def test_a_nested_encoder_shows_the_task_even_without_a_processor(kind, copy_of):
    folder = copy_of(kind)
    assert task_of(folder).name == "automatic-speech-recognition"
    (folder / "processor_config.json").unlink()
    with pytest.raises(BadInput, match="Name its feature extractor with --processor"):
        Steps.of(folder).checkpoint  # noqa: B018


def test_a_nested_extractor_shows_the_task_where_the_config_does_not(tiny, tmp_path):
    hf.MoonshineConfig(architectures=["MoonshineForConditionalGeneration"]).save_pretrained(tmp_path)
    shutil.copy(tiny("transcriber") / "processor_config.json", tmp_path)
    assert task_of(tmp_path).name == "automatic-speech-recognition"


@pytest.mark.slow
def test_a_speech_encoder_decoder_generates_as_its_library_does(tiny, tmp_path):
    steps = Steps.of(folder := tiny("speech_translator"), out=tmp_path / "out", **QUICK)
    assert_card_generates_as(hf.AutoModelForSpeechSeq2Seq.from_pretrained(folder), steps)
    assert checked_against(steps) == {"generate()"}
    decoder = Session(steps.verified.folder / "onnx/decoder_model_merged.onnx", 1, ["CPUExecutionProvider"])
    assert decoder.shapes["encoder_hidden_states"][1] != decoder.shapes["encoder_attention_mask"][1]


@pytest.mark.parametrize(
    ("kind", "has_adapter", "frame", "has_times"),
    [
        ("wav2vec2", False, 640, True),
        pytest.param("wav2vec2", True, 1280, False, marks=pytest.mark.slow),
        pytest.param("wav2vec2-bert", True, 640, True, marks=pytest.mark.slow),
    ],
)
def test_word_times_follow_the_models_step_and_are_the_pipelines(
    kind, has_adapter, frame, has_times, copy_of
):
    """The config of wav2vec2 leaves its adapter out, so the pipeline's times are no reference there."""
    folder, adapter = copy_of("transcriber"), {"add_adapter": has_adapter, "num_adapter_layers": 1}
    config = checkpoints.wav2vec2_config("group", **adapter)
    if kind == "wav2vec2-bert":
        config = hf.Wav2Vec2BertConfig(vocab_size=config.vocab_size, **checkpoints.SMALL, **adapter)
        words = hf.AutoTokenizer.from_pretrained(folder)
        hf.Wav2Vec2BertProcessor(hf.SeamlessM4TFeatureExtractor(), words).save_pretrained(folder)
    model = checkpoints.lively(hf.AutoModelForCTC.from_config(config))
    model.lm_head.bias.data[1:3] = -20  # The pipeline would put <s> and </s> into its words.
    model.save_pretrained(folder)
    steps = Steps.of(folder, opset=17, **QUICK)

    assert steps.verdict("fp32").released
    assert read_json(steps.verified.folder / "predict.json")["frame_samples"] == frame
    assert {"chunks" in vector.expected for vector in steps.exported.raw_vectors()} == {has_times}


@pytest.mark.parametrize(
    ("name", "head", "task"),
    [
        ("Wav2Vec2ForSpeechClassification", "classifier", None),
        ("Wav2Vec2ForSpeechClassification", "classifier", "audio-classification"),
        ("Wav2Vec2ForSpeechClassification", "classifier", "feature-extraction"),
        ("EmotionModel", "classifier", None),
        ("EmotionModel", "pooler", None),
        ("EmotionForPreTraining", "classifier", None),
    ],
)
def test_an_authors_head_is_never_lost_and_is_named(name, head, task, tmp_path):
    authors_checkpoint(tmp_path, name, head)
    with pytest.raises(BadInput, match=rf"(?s): {head}.dense.bias, {head}.dense.weight\. .* import {name} "):
        Steps.of(tmp_path / "model", task=task, **QUICK).exported  # noqa: B018


def test_an_authors_head_is_named_where_the_stock_one_takes_its_weights_and_lacks_more(copy_of):
    weights = load_file(path := copy_of("audio_classifier") / "model.safetensors")
    save_file({name: it for name, it in weights.items() if not name.startswith("projector")}, path)
    checkpoints.edit_json(path.parent / "config.json", architectures=["MeanForSequenceClassification"])
    with pytest.raises(BadInput, match=r"its head: classifier\.bias, classifier\.weight\. "):
        Steps.of(path.parent, **QUICK).exported  # noqa: B018


@pytest.mark.parametrize("kind", ["reranker", "image_classifier"])
def test_graph_of_also_feeds_pairs_of_texts_and_pictures(kind, tiny, tmp_path):
    for seed in range(3):
        builtin.picture(seed).save(tmp_path / f"{seed}.png")
    rows = [
        {"image": f"{seed}.png", "text": "the " * 90 * seed + "film", "text_pair": "good"}
        for seed in range(3)
    ]
    model = load_model(task_of(tiny(kind)))[0]

    graph = graph_of(model, tiny(kind), write_rows(tmp_path / "rows.jsonl", rows), outputs=["logits"])

    samples = list(graph.samples)
    assert [len(model(**as_torch(sample)).logits) for sample in samples] == [2, 1]
    if kind == "reranker":
        assert graph.axes["input_ids"] == {0: "batch_size", 1: "sequence_length"}
        assert all(checkpoints.VOCABULARY.index("good") in row for it in samples for row in it["input_ids"])
    else:
        assert graph.axes == {"pixel_values": {0: "batch_size"}}


@pytest.mark.slow
@torch.no_grad()
def test_the_lines_of_the_refusal_ship_the_authors_class(tmp_path, monkeypatch):
    model = authors_checkpoint(tmp_path, "Wav2Vec2ForSpeechClassification")
    rows = [{"path": clip(tmp_path, samples).name} for samples in range(6000, 16000, 2000)]
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput) as refusal:
        Steps.of("model", data=write_rows(tmp_path / "my rows.jsonl", rows)).checkpoint  # noqa: B018
    code, command = re.search(
        r"(?s)factory\.py:\n(.*)Then run: onnxship run (.*)", str(refusal.value)
    ).groups()
    (tmp_path / "factory.py").write_text(textwrap.dedent(code))
    source, *options = shlex.split(command)
    given = {name.removeprefix("--"): value for name, value in zip(options[::2], options[1::2], strict=True)}

    release = Steps.of(source, variants="fp32", threads=1, **given).release()

    inputs, outputs = in_a_padded_batch(release, tmp_path / "model", tmp_path)
    np.testing.assert_allclose(outputs["logits"], model(**inputs), atol=1e-3)
