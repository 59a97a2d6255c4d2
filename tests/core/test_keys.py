"""A step's key is made of all that the step is given."""

import pytest

from onnxship.core.store import Entry, run_step
from onnxship.export.record import ExportSettings
from onnxship.optimize.record import OptimizeSettings
from onnxship.quantize.record import QuantizeSettings
from onnxship.settings import Settings
from onnxship.settings.records import RuntimeSettings
from onnxship.verify.record import VerifySettings

CHANGES = {
    "task": "fill-mask",
    "trust_remote_code": True,
    "columns": {"text": "body"},
    "max_samples": 9,
    "seed": 1,
    "variants": "fp32",
    "budget": {"agreement": 0.9},
    "opset": 17,
    "max_length": 9,
    "name": "other",
    "metadata": {"team": "a"},
    "share_rows": 1,
    "goal": "size",
    "batch": "2",
    "search_seconds": 1,
    "target": "web",
    "oldest_runtime": "1.20",
    "max_size": 1,
    "provider": "Azure",
    "runner": "openvino",
    "threads": 99,
    "out": "elsewhere",
    "push": "acme/model",
    "timeout": 1,
}
RUNTIME = {"target", "oldest_runtime", "provider", "runner", "threads"}
ROWS = {"task", "columns", "max_samples", "seed", "max_length", "share_rows", "batch"}


class Nothing(Entry):
    pass


def stored(*inputs):
    return run_step(Nothing, lambda folder, *inputs: Nothing(), *inputs, force=False)


@pytest.mark.parametrize(
    ("record", "options"),
    [
        (ExportSettings, ROWS | {"trust_remote_code", "name", "opset", "target"}),
        (OptimizeSettings, {"target", "oldest_runtime", "variants"}),
        (QuantizeSettings, RUNTIME | {"variants", "budget", "goal", "search_seconds"}),
        (VerifySettings, RUNTIME | {"variants", "budget", "max_size", "metadata"}),
        (RuntimeSettings, RUNTIME),
    ],
)
def test_an_option_is_in_a_steps_key_exactly_if_the_step_can_see_it(record, options):
    usual = record.of(Settings(source="a"))
    changed = {name: record.of(Settings(source="a", **{name: value})) for name, value in CHANGES.items()}

    seen = {name for name, own in changed.items() if own.model_dump() != usual.model_dump()}
    keyed = {name for name, own in changed.items() if stored(own).folder != stored(usual).folder}

    assert seen == keyed == options


def test_a_record_leaves_only_threads_and_force_out_of_its_key():
    for record in (ExportSettings, OptimizeSettings, QuantizeSettings, VerifySettings):
        assert {name for name, field in record.model_fields.items() if field.exclude} == {"threads", "force"}


def test_a_key_follows_the_keys_of_the_earlier_steps_even_if_they_gave_the_same():
    assert stored(stored("one")).folder == stored(stored("one")).folder != stored(stored("two")).folder
