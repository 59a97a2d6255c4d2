"""Checkpoints, data and user code whose bytes are the same on every machine and with any library version.

The stored fingerprints are hashes of these bytes. Add inputs, and never change one.
"""

import hashlib
import json
import math
import shutil
import struct
import wave
from pathlib import Path

import numpy as np

TENSOR_SHAPES = json.loads(Path(__file__).with_name("tensor_shapes.json").read_text())
WORDS = ["the", "a", "film", "café", "was", "good", "bad", "very", "not", "rome", "in", "slow", "warm", "."]
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
TEXT = SMALL | {"vocab_size": len(TOKENS), "max_position_embeddings": 64}
MOODS = {"id2label": {"0": "negative", "1": "positive"}}
TOKENIZER = {
    "vocab.txt": "\n".join(TOKENS) + "\n",
    "tokenizer_config.json": json.dumps({"tokenizer_class": "BertTokenizer", "strip_accents": False}),
}
CONFIGS = {
    "classifier": {"model_type": "bert", "architectures": ["BertForSequenceClassification"], **TEXT, **MOODS},
    "tagger": {
        "model_type": "bert",
        "architectures": ["BertForTokenClassification"],
        "id2label": {"0": "O", "1": "B-LOC"},
        **TEXT,
    },
    "writer": {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "pad_token_id": 0,
        "bos_token_id": 2,
        "eos_token_id": 3,
        **TEXT,
    },
    "listener": {
        "model_type": "wav2vec2",
        "architectures": ["Wav2Vec2ForSequenceClassification"],
        "conv_dim": [8, 8],
        "conv_kernel": [40, 20],
        "conv_stride": [32, 20],
        "num_conv_pos_embeddings": 4,
        "num_conv_pos_embedding_groups": 2,
        "classifier_proj_size": 16,
        **SMALL,
        **MOODS,
    },
    "viewer": {
        "model_type": "resnet",
        "architectures": ["ResNetForImageClassification"],
        "embedding_size": 8,
        "hidden_sizes": [8],
        "depths": [1],
        "layer_type": "basic",
        **MOODS,
    },
}
PROCESSORS = {
    "listener": {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": 16000},
    "viewer": {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}},
}

FACTORY = """\
import torch
from torch import nn

from onnxship import Graph, Metric


class Layer(nn.Linear):
    def forward(self, x):
        return super().forward(x)


def error(outputs, expected):
    return (outputs["y"] - expected["y"]).abs().mean()


def hit(outputs, label):
    return float(outputs["y"].sum() > 0) == label


def build(checkpoint, data):
    first = Graph(
        name="first",
        module=Layer(32, 32),
        outputs=["y"],
        samples=[{"x": torch.randn(2, 2 + n % 5, 32)} for n in range(12)],
        axes={"x": {0: "B", 1: "T"}, "y": {0: "B", 1: "T"}},
        labels=[n % 2 for n in range(12)],
        metrics=[
            Metric("error", error, against="fp32", higher_is_better=False, limit=0.5),
            Metric(name="hit", score=hit, against="labels"),
        ],
        variants=["fp32"],
        report={"owner": "search team"},
    )
    second = Graph(
        name="second",
        module=Layer(32, 4),
        outputs=["z"],
        axes={"x": {0: "B", 1: "T"}},
        after="first",
        feed=lambda sample, outputs: {"x": outputs["y"]},
    )
    return [first, second]
"""
PREPROCESS = """\
from letters import encode


def preprocess(row, checkpoint):
    return {"input_ids": encode(row["text"])}
"""
LETTERS = "def encode(text):\n    return [2, *(5 + ord(letter) % 14 for letter in text), 3]\n"


def write_inputs(folder):
    for kind in CONFIGS:
        write_checkpoint(folder / "checkpoints" / kind, kind)
    write_checkpoint(folder / "checkpoints/retrained", "classifier", salt="retrained")
    write_texts(folder / "data")
    write_media(folder / "data")
    write(folder / "network/factory.py", FACTORY)
    write(folder / "checkpoints/own-format.pt", "The factory does not read this.")
    write(folder / "tokenizing/preprocess.py", PREPROCESS)
    write(folder / "tokenizing/letters.py", LETTERS)
    write(folder / "NOTICE.txt", "Made by the search team.\n")


def write_project(folder, stored):
    write_inputs(folder)
    return shutil.copyfile(stored / "catalog.yaml", folder / "models.yaml")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def noise(name, count):
    return hashlib.shake_128(name.encode()).digest(count)


def write_checkpoint(folder, kind, salt=""):
    """`save_pretrained` would write the library's version, and weights that depend on the CPU."""
    files = {"preprocessor_config.json": json.dumps(PROCESSORS[kind])} if kind in PROCESSORS else TOKENIZER
    for name, text in files.items():
        write(folder / name, text)
    write(folder / "config.json", json.dumps(CONFIGS[kind]))
    write(folder / "README.md", "---\nlicense: mit\n---\n")
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name, shape in TENSOR_SHAPES[kind].items():
        values = np.frombuffer(noise(salt + name, math.prod(shape)), np.int8) / 512
        is_gain = len(shape) == 1 and name.endswith(("weight", "running_var"))
        start, body = len(body), body + (values + is_gain).astype("<f4").tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(body)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    write(folder / "model.safetensors", struct.pack("<Q", len(text)) + text + body)


def sentence(number):
    return " ".join(WORDS[byte % len(WORDS)] for byte in noise(str(number), 3 + number % 6))


def write_texts(folder):
    texts = [sentence(number) for number in range(24)]
    # A repeat, an empty row, and spellings that the readers make equal to the plain ones.
    untidy = [texts[0], "", " the cafe\N{COMBINING ACUTE ACCENT} was\N{NO-BREAK SPACE}warm "]
    tables = {
        "texts": [{"text": text} for text in [*texts, *untidy]],
        "pairs": [{"text": text, "text_pair": texts[n - 1], "label": n % 2} for n, text in enumerate(texts)],
        "tags": [
            {"tokens": text.split(), "tags": ["B-LOC" if word == "rome" else "O" for word in text.split()]}
            for text in texts
        ],
    }
    for name, rows in tables.items():
        write(folder / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    lines = [f'"{text}",{("Negative", "positive")[n % 2]}\r\n' for n, text in enumerate(texts)]
    write(folder / "labelled.csv", "".join(["body,sentiment\r\n", *lines]))


def write_media(folder):
    """WAV and BMP are not compressed, so no encoder's version shows in them."""
    (folder / "clips").mkdir()
    rows = []
    for number in range(10):
        mood = ("negative", "positive")[number % 2]
        with wave.open(str(folder / f"clips/{number}.wav"), "wb") as clip:
            clip.setparams((1, 2, 16000, 0, "NONE", ""))
            clip.writeframes(noise(f"clip {number}", 8000 + 800 * number))
        rows.append(json.dumps({"audio": f"clips/{number}.wav", "label": mood}) + "\n")
        pixels = noise(f"picture {number}", 16 * 16 * 3)
        header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, 16, 16, 1, 24)
        write(folder / f"pictures/{mood}/{number}.bmp", header + pixels)
    write(folder / "clips.jsonl", "".join(rows))
