"""Our loops for speech against transformers' own."""

import pytest
import torch

from onnxship.pipelines.generation.speech_modes import BEAMS
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens


def assert_speech_modes_as(model, answered, most):
    """`answered` has the inputs and the answer of each case, for beam search and for long audio."""
    first, kinds = model.generation_config.no_timestamps_token_id + 1, set()
    options = {"task": "transcribe", "max_new_tokens": most}
    for inputs, answer in answered:
        case = ForcedTokens.of(inputs)
        features = torch.tensor(case.source["input_features"])
        assert answer["language"].tolist() == model.detect_language(features).tolist()
        kinds.add(case.recording is None)
        if case.recording is None:
            tokens = model.generate(features, num_beams=BEAMS, force_unique_generate_call=True, **options)
            assert answer["transcript"].tolist() == tokens[:, case.prompt :].tolist()
            continue
        (segments,) = model.generate(
            torch.tensor(case.recording), return_timestamps=True, return_segments=True, **options
        )["segments"]
        words = [token for segment in segments for token in segment["tokens"].tolist() if token < first]
        assert answer["transcript"].tolist() == [words] and len(segments) > 1
        assert pytest.approx(float(segments[0]["end"]), abs=1e-3) in answer["times"].tolist()
    assert kinds == {True, False}
