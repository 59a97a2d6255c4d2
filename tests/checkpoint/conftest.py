from dataclasses import dataclass

import pytest
import torch
import transformers

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import BadInput
from onnxship.export.loading import load_model
from onnxship.settings import Settings
from support.steps import Steps, task_of


@dataclass
class Loaded:
    """A checkpoint as the export would get it."""

    checkpoint: Checkpoint
    settings: Settings

    @property
    def notes(self):
        return " ".join(self.checkpoint.notes)

    @property
    def task(self):
        return task_of(self.checkpoint.folder, self.settings)

    def assert_is(self, reference, atol=0):
        model, unfilled = load_model(self.task)
        assert type(model) is type(reference) and not unfilled
        expected = {name: tensor.float() for name, tensor in reference.state_dict().items()}
        actual = {name: tensor.float() for name, tensor in model.state_dict().items()}
        torch.testing.assert_close(actual, expected, rtol=0, atol=atol)


@pytest.fixture
def load(tmp_path):
    def run(source, **options):
        settings = Settings.parse({"source": source, **options})
        loaded = Loaded(Steps(settings).checkpoint, settings)
        assert str(tmp_path.parent) not in loaded.notes
        return loaded

    return run


@pytest.fixture
def refusal(load):
    def run(source, **options):
        with pytest.raises(BadInput) as refused:
            load(source, **options)
        return str(refused.value)

    return run


@pytest.fixture
def model(tiny):
    return transformers.AutoModelForSequenceClassification.from_pretrained(tiny("classifier"))
