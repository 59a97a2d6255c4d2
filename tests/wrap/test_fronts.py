"""The preprocessing inside a raw-input file, alone, against the processors that it stands for."""

import json

import numpy as np
import pytest
import transformers as hf
from PIL import Image
from tokenizers import ByteLevelBPETokenizer

from onnxship.core.errors import BadInput
from onnxship.data import builtin
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.wrap.graph import save_alone
from onnxship.wrap.pictures import PictureFront
from onnxship.wrap.sound import SoundFront
from onnxship.wrap.text import TextFront
from support import checkpoints
from support.steps import task_of

SQUARE, CROP = {"height": 24, "width": 40}, {"height": 29, "width": 32}
PICTURES = {
    "squashed": lambda: hf.ViTImageProcessorPil(size=SQUARE),
    "cropped": lambda: hf.CLIPImageProcessorPil(size={"shortest_edge": 35}, crop_size=CROP),
    "by a share": lambda: hf.ConvNextImageProcessorPil(size={"shortest_edge": 32}),
    "by a share, and cropped": lambda: hf.PoolFormerImageProcessorPil(
        size={"shortest_edge": 32}, crop_size=CROP
    ),
    "with a border, as BGR": lambda: hf.MobileViTImageProcessorPil(
        size={"shortest_edge": 26}, crop_size=CROP
    ),
    "within two limits": lambda: hf.DetrImageProcessorPil(size={"shortest_edge": 32, "longest_edge": 53}),
}
SOUNDS = {
    "normalised": lambda: hf.Wav2Vec2FeatureExtractor(return_attention_mask=True),
    "as it is": lambda: hf.Wav2Vec2FeatureExtractor(do_normalize=False),
    "log-mel": lambda: hf.WhisperFeatureExtractor(chunk_length=3, return_attention_mask=True),
    "filter banks": lambda: hf.ASTFeatureExtractor(num_mel_bins=40, max_length=300),
}


def front_with(processor, folder, **config):
    is_sound = hasattr(processor, "sampling_rate")
    ending = "Audio" if is_sound else "Image"
    processor.save_pretrained(folder)
    (folder / "config.json").write_text(
        json.dumps({"architectures": [f"AnyFor{ending}Classification"], **config})
    )
    return (SoundFront if is_sound else PictureFront)(
        task_of(folder, task=f"{ending.lower()}-classification")
    )


def opened(front, folder):
    save_alone(front.write, 14, folder / "front.onnx")
    model = OnnxRuntime(threads=1, operators=front.operators).open(folder / "front.onnx")
    return lambda raw: model({front.input: raw})


@pytest.mark.parametrize("kind", PICTURES)
def test_pictures_of_noise_come_out_as_from_pillow_bit_for_bit(kind, tmp_path):
    processor, random = PICTURES[kind](), np.random.default_rng(0)
    run = opened(front_with(processor, tmp_path), tmp_path)

    for height, width in [(1, 1), (32, 32), (32, 50), *random.integers(8, 300, (20, 2))]:
        pixels = random.integers(0, 256, (height, width, 3), np.uint8)
        expected = processor([Image.fromarray(pixels)], return_tensors="np")["pixel_values"]
        np.testing.assert_array_equal(run(pixels)["pixel_values"], expected)


def test_a_model_of_one_channel_gets_pillows_grey(tmp_path):
    processor = hf.ViTImageProcessorPil(size=SQUARE, image_mean=[0.4], image_std=[0.2])
    pixels = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)

    made = opened(front_with(processor, tmp_path, num_channels=1), tmp_path)(pixels)

    expected = processor([Image.fromarray(pixels).convert("L")], return_tensors="np")["pixel_values"]
    np.testing.assert_array_equal(made["pixel_values"], expected)


@pytest.mark.parametrize("kind", SOUNDS)
def test_sound_comes_out_as_from_the_extractor(kind, tmp_path):
    extractor, clip = SOUNDS[kind](), np.random.default_rng(0).normal(0.1, 0.2, 20011).astype(np.float32)
    (front := front_with(extractor, tmp_path)).check(opset=23)

    made = opened(front, tmp_path)(clip)

    for name, expected in extractor([clip], sampling_rate=16000, return_tensors="np").items():
        np.testing.assert_allclose(made[name], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("processor", "words"),
    [
        (
            lambda: hf.ViTImageProcessorPil(resample=0),
            "ViTImageProcessor: it resizes with the filter NEAREST",
        ),
        (hf.YolosImageProcessorPil, "YolosImageProcessor: on a picture of 500 x 375 pixels, it gives other"),
        (hf.SeamlessM4TFeatureExtractor, "SeamlessM4TFeatureExtractor: its settings are neither"),
        (lambda: hf.WhisperFeatureExtractor(chunk_length=1, dither=0.1), "it gives other input_features"),
    ],
)
def test_a_processor_that_does_more_is_refused_by_name(processor, words, tmp_path):
    with pytest.raises(BadInput, match=words):
        front_with(processor(), tmp_path).check(opset=18)


def test_word_pieces_are_the_tokenizers_whatever_the_script_and_the_length(copy_of):
    folder, pieces = copy_of("classifier"), ["cafe", "un", "##believ", "##able", "щи", "東"]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(checkpoints.VOCABULARY + pieces))}
    (tokenizer := hf.BertTokenizer(vocab=vocabulary)).save_pretrained(folder)
    run = opened(TextFront(task_of(folder), max_length=16), folder)
    words = ["CAFÉ", "unbelievable", "unbeliev☃", "ЩЙ", "東京", "the\u200b", "[SEP]", "[sep]", "«it»", "\n"]
    random = np.random.default_rng(0)

    for _ in range(200):
        texts = [" ".join(random.choice(words, random.integers(1, 12))) for _ in range(random.integers(1, 3))]
        made = run(np.array(texts))
        for name, expected in tokenizer(*texts, truncation=True, max_length=16).items():
            assert made[name].tolist() == [expected], texts
    with pytest.raises(Exception, match="Reshape"):
        run(np.array(["no", "batch", "here"]))


def test_a_tokenizer_that_gives_other_ids_is_refused_by_name(copy_of):
    checkpoints.tokenizer(truncation_side="left").save_pretrained(folder := copy_of("classifier"))
    checkpoints.edit_json(folder / "tokenizer_config.json", truncation_side="left")
    with pytest.raises(BadInput, match="BertTokenizer: on a text that is too long, it gives other input_ids"):
        TextFront(task_of(folder), max_length=64).check(opset=18)


def test_byte_level_bpe_gives_the_tokenizers_ids(copy_of):
    trained, special = ByteLevelBPETokenizer(), ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator(
        builtin.sentences(), vocab_size=400, special_tokens=special, show_progress=False
    )
    merges = list(map(tuple, json.loads(trained.to_str())["model"]["merges"]))
    tokenizer = hf.RobertaTokenizer(vocab=trained.get_vocab(), merges=merges)
    tokenizer.save_pretrained(folder := copy_of("reranker"))
    run = opened(TextFront(task_of(folder), max_length=60), folder)

    for texts in (["The CAFÉ isn't far ☃"], builtin.sentences()[:2]):
        expected = tokenizer(*texts, truncation=True, max_length=60).input_ids
        assert run(np.array(texts))["input_ids"].tolist() == [expected]
