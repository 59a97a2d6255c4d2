import numpy as np
import pytest

from onnxship.gate.measures.pixels import Depths, PixelClasses


def values(measure, expected, actual):
    seen = measure.observe({measure.output: np.array(expected)}, {measure.output: np.array(actual)}, None)
    return {figure.name: figure.value for figure in measure.figures([seen])}


def scores(classes):
    return np.eye(3)[classes].T.reshape(1, 3, 1, -1)


def test_a_lost_small_object_shows_though_most_pixels_agree():
    assert values(PixelClasses(), scores([0] * 99 + [2]), scores([0] * 100)) == pytest.approx(
        {"agreement": 0.99, "minority_agreement": 0, "mean_iou": 0.495}
    )


def test_a_single_score_tells_the_object_from_the_background():
    found = values(PixelClasses(), [[[[-1, -1, -1, 2, 2]]]], [[[[-1, -1, -1, -1, 2]]]])
    assert (found["agreement"], found["minority_agreement"]) == (0.8, 0.5)


def test_a_depth_of_zero_does_not_blow_up_the_error():
    assert values(Depths(), [[[0.0, 4.0]]], [[[0.1, 3.9]]]) == pytest.approx({"depth_error": 0.05})
