import numpy as np
import pytest

from onnxship.gate.measures.signals import Depths, Forecasts, Keypoints, PixelClasses, Segments, Sounds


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


def main_figure(measure, expected, actual, truth=None):
    return measure.figures([measure.observe(expected, actual, truth)])[0].value


def test_segments_may_swap_their_queries_but_not_their_classes():
    classes, masks = np.array([[[9.0, 0, 0], [0, 9, 0]]]), np.array([[[[9.0, -9]], [[-9, 9]]]])
    measure, expected = Segments(classes="c", output="m"), {"c": classes, "m": masks}
    assert main_figure(measure, expected, {"c": classes[:, ::-1], "m": masks[:, ::-1]}) == 1
    assert main_figure(measure, expected, {"c": classes[:, ::-1], "m": masks}) == 0
    one_class = {"c": classes[:, :1, ::2], "m": masks[:, :1]}
    assert main_figure(measure, one_class, one_class | {"m": -masks[:, :1]}) == 0


def test_a_keypoint_may_move_by_a_twentieth_of_its_map():
    theirs, ours = np.zeros((2, 1, 2, 40, 30))
    theirs[0, :, 10, 10] = ours[0, 0, 12, 10] = ours[0, 1, 13, 10] = 1
    assert main_figure(Keypoints(), {"heatmaps": theirs}, {"heatmaps": ours}) == 0.5


def test_a_sounds_phase_does_not_count_and_its_loudness_does():
    sound = {"waveform": np.sin(np.arange(8000) / 3)}
    assert main_figure(Sounds(), sound, {"waveform": -sound["waveform"]}) == pytest.approx(0)
    assert main_figure(Sounds(), sound, {"waveform": 1.1 * sound["waveform"]}) == pytest.approx(0.1)


def test_a_forecasts_error_is_counted_in_each_channels_usual_steps():
    theirs, ours = ({"prediction_outputs": np.full((1, 4, 2), level)} for level in ([0, 0], [1, 100]))
    assert main_figure(Forecasts(), theirs, ours, [10, 1000]) == pytest.approx(0.1)
