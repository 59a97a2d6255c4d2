"""A head says which class loads and what it gives, and what the right answer to a row is."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from onnxship.core.errors import BadInput
from onnxship.data.labels import LabelMatcher
from onnxship.data.row import Row
from onnxship.gate.measures.base import Measure
from onnxship.pipelines.base.reader import Config, Encoded, Reader, Sample
from onnxship.predict.base import Predictor


class Head:
    """A subclass in a file of `pipelines/` is a task. It names the reader and the measure that go with it."""

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    has_pipeline: ClassVar[bool] = True
    """Whether the Hub has a pipeline of this name."""
    reads: ClassVar[type[Reader[Any]]]
    takes_fixed_shapes: ClassVar[bool] = True
    takes_preprocess: ClassVar[bool] = True
    most_samples: ClassVar[int | None] = None
    """A bound below --max-samples, where a row takes very much time or disk."""

    def __init__(self, reader: Reader[Any]) -> None:
        self.reader, self.files, self.folder, self.config = reader, reader.files, reader.folder, reader.config
        if reader.settings.fixed_shapes and not self.takes_fixed_shapes:
            raise BadInput(
                f"A --target with fixed shapes does not apply to {self.name}, whose shapes vary. "
                "Leave it out."
            )
        if self.files.preprocess and not self.takes_preprocess:
            raise BadInput(f"--preprocess does not apply to {self.name}. Leave it out, or use --factory.")

    # Which checkpoints it is for

    architectures: ClassVar[tuple[str, ...]] = ()
    """How the names of transformers' classes for this task end."""
    other_architectures: ClassVar[tuple[str, ...]] = ()
    """Longer endings that would fit those, and belong to other tasks."""
    goes_first: ClassVar[bool] = False
    """Whether it takes every checkpoint that it fits and suits, whatever modality the config suggests."""
    config_key: ClassVar[str] = ""
    """It also goes first where config.json has this key. If it names no `architectures`, any will do."""

    @classmethod
    def fits(cls, architecture: str) -> bool:
        return architecture.endswith(cls.architectures) and not architecture.endswith(cls.other_architectures)

    @classmethod
    def suits(cls, config: Config) -> bool:
        """Tells apart the tasks that have one name on the Hub."""
        return True

    @classmethod
    def claims(cls, architecture: str, config: Config) -> bool:
        """Whether the config shows this task, though the architecture's name may point elsewhere."""
        first = cls.goes_first or cls.config_key in config
        return first and (cls.fits(architecture) or not cls.architectures) and cls.suits(config)

    # The model

    auto_model: str
    weight_names: tuple[str, ...] = ("classifier", "score", "head")
    """Words in the names of the head's weights. A checkpoint with none of them is loaded before the run, to
    see whether its head was trained. Any other is checked during the export."""
    outputs: tuple[str, ...] = ("logits",)
    optional_outputs: ClassVar[tuple[str, ...]] = ()
    """Outputs that are exported if the model has them and their weights were trained."""
    method: ClassVar[str] = ""
    """For a tower, the model's method whose pooled output is the graph's."""

    @property
    def towers(self) -> dict[str, "Head"]:
        """The parts of the model that also ship as graphs of their own, by a prefix for their names."""
        return {}

    def check_files(self, names: Collection[str]) -> None:
        """Refuse a checkpoint whose outputs could not be turned into an answer."""

    def inspect(self, model: Any) -> None:
        """Check transformers' loaded model against the task, and note what only it can tell."""

    def save_files(self, folder: Path) -> None:
        """Add the files that consumers need to read the answer, and that the checkpoint lacks."""

    # The answer

    truths: ClassVar[tuple[str, ...]] = ()
    """The columns that `label_of` reads."""
    labels: Sequence[str] = ()
    """The names of the model's classes."""
    untested: Sequence[str] = ()
    """The uses of the model that the gate does not try, for the release to name."""

    @cached_property
    def classes(self) -> LabelMatcher:
        """Finds the data's labels among `labels`, and counts those that the model lacks."""
        return LabelMatcher(self.labels)

    def label_of(self, row: Row, given: Any) -> Any:
        """The right answer, if the row has one. `given` is what the reader made of the row."""
        return None

    def check_label(self, sample: Sample[Any]) -> None:
        """The checks that open a file, which only the drawn rows get."""

    def truth(self, sample: Sample[Any], batch: Encoded) -> Any:
        """The label as the measure needs it, such as by tokens. `batch` holds this sample alone."""
        return sample.label

    @cached_property
    def measure(self) -> Measure:
        raise NotImplementedError(f"The task {self.name} names no measure.")

    # The release

    predictor: ClassVar[type[Predictor] | None] = None
    """What turns the outputs into an answer in predict.py. By default it gives them by name."""

    @property
    def predict_settings(self) -> dict[str, Any]:
        """What the predictor must know, and cannot read in the checkpoint's own files."""
        return {}
