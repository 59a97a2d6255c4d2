from types import SimpleNamespace

import pytest

from onnxship.core import progress

SHARES = {"export": 0.5, "quantize": 0.3, "verify": 0.2}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def run(clock, seconds):
    """Each step has two pieces of work, whose own fractions start at zero."""
    updates = []
    with progress.listening(updates.append), progress.as_one_run(SHARES, usual_seconds=100):
        for step, own in seconds:
            with progress.step(step):
                for piece in ("first", "second"):
                    for _ in progress.track(range(10), piece):
                        clock.now += own / 20
    return updates


@pytest.mark.parametrize("export", [0, 50, 2000])
def test_a_run_only_moves_forward_also_when_a_step_comes_again(clock, export):
    updates = run(clock, [("export", export), ("quantize", 300), ("verify", 20), ("quantize", 20)])

    fractions = [update.fraction for update in updates]
    assert fractions == sorted(fractions) and fractions[0] == 0 and 0.7 < fractions[-1] < 1


def test_the_estimate_is_for_the_whole_run_and_learns_from_the_steps_that_are_done(clock):
    updates = run(clock, [("export", 500), ("quantize", 300), ("verify", 200)])

    assert updates[0].seconds_left == pytest.approx(100)
    assert next(it for it in updates if it.step == "quantize").estimate == "about 8 min left"
