import itertools
import random

import pytest

from onnxship.quantize.search.trials import Stopwatch


def test_the_stopwatch_is_not_misled_by_runs_that_were_held_up():
    now, runs = [0.0], itertools.count()

    def model(seconds):
        return lambda inputs: now.__setitem__(0, now[0] + seconds * (9 if next(runs) % 7 == 3 else 1))

    stopwatch = Stopwatch(model(0.01), [{}], lambda: now[0], lambda: None, enough_seconds=1.5)
    assert [stopwatch.time(model(ms / 1000)) for ms in (10, 5, 30)] == pytest.approx([1, 0.5, 3])


def test_only_a_close_rival_is_timed_many_times():
    now, runs, noise = [0.0], {}, random.Random(0)

    def model(seconds):
        def run(inputs):
            runs[seconds] = runs.get(seconds, 0) + 1
            now[0] += seconds * noise.uniform(1, 1.1)

        return run

    stopwatch = Stopwatch(model(0.01), [{}], lambda: now[0], lambda: None, enough_seconds=1.5)
    for seconds in (0.0101, 0.03):
        stopwatch.time(model(seconds))

    assert runs[0.03] == 2 and runs[0.0101] > 6


def test_a_model_that_cannot_run_does_not_become_the_unit():
    with pytest.raises(KeyError):
        Stopwatch(lambda inputs: inputs["absent"], [{}], lambda: 0, lambda: None, enough_seconds=1.5)
