import json
from math import log
from types import SimpleNamespace

import pytest
import torch

from onnxship.export.pretrained.sentence_modules import SentenceEncoder, SpladePooling
from onnxship.pipelines.readers.sentence_folder import SentenceFolder

TOKENS = torch.tensor([[[9.0], [1.0], [4.0], [9.0]]])
MASK = torch.tensor([[0, 1, 1, 0]])


class Tokens(torch.nn.Module):
    def forward(self, **inputs):
        return SimpleNamespace(last_hidden_state=TOKENS)


def encoder(folder, pooling, *more):
    kinds = ["Transformer", "Pooling", *more]
    (folder / "modules.json").write_text(
        json.dumps([{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds])
    )
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text(json.dumps(pooling))
    return SentenceEncoder(Tokens(), SentenceFolder(folder))


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({"pooling_mode": "cls"}, [1]),
        ({"pooling_mode": "lasttoken"}, [4]),
        ({"pooling_mode": "weightedmean"}, [3]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, [5 / 2**0.5]),
        ({"pooling_mode": ["mean", "max"]}, [2.5, 4]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, [4, 2.5]),
    ],
)
def test_pooling_ignores_padding_on_either_side(pooling, expected, tmp_path):
    assert encoder(tmp_path, pooling)(MASK)["sentence_embedding"][0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, log(5)),
        ({"pooling_strategy": "sum"}, log(2) + log(5)),
        ({"activation_function": "log1p_relu"}, log(1 + log(5))),
    ],
)
def test_splade_pooling_damps_the_real_tokens_scores(config, expected, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert SpladePooling(tmp_path)(TOKENS, MASK[..., None]).item() == pytest.approx(expected)


def test_a_normalize_before_the_pooling_does_nothing(tmp_path):
    encoder(tmp_path, {}, "Normalize")
    modules = json.loads((tmp_path / "modules.json").read_text())
    (tmp_path / "modules.json").write_text(json.dumps([modules[0], modules[2], modules[1]]))
    model = SentenceEncoder(Tokens(), SentenceFolder(tmp_path))
    assert model(MASK)["sentence_embedding"].item() == 2.5
