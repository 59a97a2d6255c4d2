"""The card's example, on the release, against sentence-transformers itself on the checkpoint."""

import numpy as np
import pytest

from support.sentence_folders import KINDS, LONG, QUERY, TEXT, card_on
from support.steps import Steps

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("make", KINDS)
def test_a_short_and_a_long_text(make, encode, tmp_path):
    make(folder := tmp_path / "model")
    release = Steps.of(folder, variants="fp32", out=tmp_path / "out").release()
    for text in (TEXT, LONG + TEXT):
        card = card_on(release, text)
        if isinstance(card["answer"], list):
            np.testing.assert_allclose(
                card["answer"][0]["score"], encode(folder, "scores", QUERY, text), atol=1e-4
            )
        else:
            vector = card["answer"]
            np.testing.assert_allclose(vector, encode(folder, "sentence_embedding", text), atol=1e-4)
