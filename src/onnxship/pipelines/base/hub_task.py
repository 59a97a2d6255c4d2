"""What every task provides: how a row becomes tensors, and how answers are compared.

Nothing here imports torch until the processor is asked for.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from pydantic import Field

from onnxship.core.errors import BadInput, first_line
from onnxship.core.model_files import EXTRACTOR_FILES, matching, read_json
from onnxship.core.subclasses import AnySubclass
from onnxship.core.tensors import Array, Tensors
from onnxship.data.columns import Columns
from onnxship.data.labels import LabelMatcher
from onnxship.data.row import Row
from onnxship.gate.measures.base import Measure
from onnxship.runtimes.target import Target
from onnxship.settings.records import StepSettings, UserFiles

Input = TypeVar("Input")


@dataclass(frozen=True)
class Sample(Generic[Input]):
    input: Input
    where: str
    label: Any = None


@dataclass(frozen=True)
class Encoded:
    """A batch as the model takes it."""

    tensors: Tensors
    lengths: list[int] = field(default_factory=list)
    """Each sample's length before padding. It also bounds a batch, so a picture gives its cost here."""
    cut: bool = False
    """Whether a sample was longer than the model takes."""
    real: Array | None = None
    """What is not padding, where no tensor says so."""

    @property
    def size(self) -> int:
        return len(next(iter(self.tensors.values())))


class Lengths(NamedTuple):
    """The sizes to try, in the modality's own unit."""

    shortest: int
    traced: tuple[int, int]
    typical: int
    longest: int


class TaskSettings(StepSettings):
    task: str | None
    trust_remote_code: bool
    columns: dict[str, str]
    max_samples: int
    seed: int
    max_length: int | None
    batch_shape: tuple[int, int | None] | None
    share_rows: int
    name: str
    target: AnySubclass[Target] = Field(validation_alias="default_target")


class HubTask(ABC, Generic[Input]):
    """A subclass in a file of `pipelines/` is found by its `name` and its `architectures`."""

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    modality: ClassVar[str]
    architectures: ClassVar[tuple[str, ...]]
    """How the names of transformers' classes for this task end."""
    has_pipeline: ClassVar[bool] = True
    """Whether the Hub and transformers.js have a pipeline of this name."""
    takes_fixed_shapes: ClassVar[bool] = True
    takes_preprocess: ClassVar[bool] = True
    most_samples: ClassVar[int | None] = None
    """A bound below --max-samples, where a row takes very much time or disk."""
    auto_model: str
    auto_processor: ClassVar[str]
    head: tuple[str, ...] = ("classifier", "score", "head")
    """Words in the names of the head's weights. Their absence only brings the exact check forward."""
    optional_outputs: ClassVar[tuple[str, ...]] = ()
    """Outputs that are exported if the model has them and their weights were trained."""
    method: ClassVar[str] = ""
    """The model's method whose pooled output is the graph's. By default, the model itself is called."""
    input_axes: tuple[str, ...]
    """Names for the input axes that vary, after the batch."""
    output_axes: ClassVar[tuple[str, ...]] = ()
    """Names for the output axes that vary and follow no input axis."""
    columns: ClassVar[Columns] = Columns()
    """What `read` looks for in a row. The data may have other names for them."""
    usage_input: str
    """The lines of the model card's example that make `inputs` with `processor`."""
    js_arguments = ""
    """What the card's example for transformers.js passes to the pipeline, which it calls `run`."""
    js_model = ""
    """Where the pipeline would answer otherwise, a model class. The tokenizer then takes the arguments."""

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        if settings.target.fixed_shapes and not self.takes_fixed_shapes:
            raise BadInput(
                f"--target {settings.target.name} does not apply to {self.name}, whose shapes vary. "
                "Leave it out."
            )
        if files.preprocess and not self.takes_preprocess:
            raise BadInput(f"--preprocess does not apply to {self.name}. Leave it out, or use --factory.")
        self.files, self.folder, self.settings = files, files.folder, settings
        self.config: dict[str, Any] = read_json(self.folder / "config.json")
        self.unknown_labels: Counter[str] = Counter()
        self.label_notes: set[str] = set()

    @classmethod
    def fits(cls, architecture: str) -> bool:
        return architecture.endswith(cls.architectures)

    @classmethod
    def claims(cls, architecture: str, config: Mapping[str, Any]) -> bool:
        """Whether the config shows this task, though the architecture's name may point elsewhere."""
        return False

    @classmethod
    def suits(cls, config: Mapping[str, Any]) -> bool:
        """Tells apart the tasks that have one name on the Hub."""
        return True

    @property
    def graphs(self) -> dict[str, "HubTask[Any]"]:
        """The task of each graph that answers on its own. Each draws its own samples from the data."""
        return {self.settings.name: self}

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("logits",)

    @property
    @abstractmethod
    def measure(self) -> Measure: ...

    @property
    @abstractmethod
    def usage_output(self) -> str:
        """The lines of the model card's example that print the answer in `outputs`."""

    @property
    @abstractmethod
    def lengths(self) -> Lengths: ...

    @abstractmethod
    def check_files(self, names: Collection[str]) -> None:
        """Refuse a checkpoint that could not take raw input."""

    @abstractmethod
    def builtin_rows(self) -> Iterator[Row]:
        """They must never change: stored releases and holds know them by fingerprint and by test vectors."""

    def more_builtin_rows(self) -> Iterator[Row]:
        """Rows that follow the built-in ones. They are in no fingerprint, and so they may change."""
        return iter(())

    @abstractmethod
    def read(self, row: Row) -> Sample[Input]:
        """Check one row's columns. This runs on every row, so it opens no file."""

    @abstractmethod
    def content_hash(self, sample: Sample[Input]) -> str:
        """Tell duplicates apart. A file that the sample names is checked here."""

    @abstractmethod
    def of_length(self, samples: Sequence[Sample[Input]], length: int) -> Sample[Input]:
        """A new sample of the given size, made from real ones."""

    @abstractmethod
    def encode(self, samples: Sequence[Sample[Input]]) -> Encoded: ...

    def encode_row(self, sample: Sample[Input]) -> tuple[Encoded, Any]:
        """One row as a batch, with the truth that the measure needs."""
        return self.encode_rows([sample]), sample.label

    def encode_rows(self, samples: Sequence[Sample[Input]]) -> Encoded:
        """Rows as one batch whose answers the measure can read."""
        return self.encode(samples)

    def real_positions(self, batch: Encoded, output: Array) -> Array | None:
        """A mask over the output's leading axes that leaves out padding. None if it has none."""
        return None

    def scored_positions(self, batch: Encoded, output: Array) -> Array | None:
        """The positions that count in a row's figures."""
        return self.real_positions(batch, output)

    def inspect(self, model: Any) -> None:
        """Check transformers' loaded model against the task, and note what only the model can tell."""

    def save_processor(self, folder: Path) -> None:
        """Add the files that consumers need and the checkpoint lacks."""

    @property
    def max_length(self) -> int | None:
        """The most tokens that the release takes of a text. None if nothing limits them."""
        return None

    @property
    def tested_length(self) -> int | None:
        """The most tokens that the gate feeds."""
        return None

    @property
    def long_inputs(self) -> int:
        """How many inputs of full length a lossy file is judged on."""
        return 0

    @property
    def untested(self) -> list[str]:
        return []

    def require_processor_config(self, names: Collection[str], processor: str) -> None:
        if not matching(names, EXTRACTOR_FILES):
            raise BadInput(
                f"{self.files.source} has no preprocessor_config.json, so it cannot take raw input. "
                f"Name its {processor} with --processor, or save it there with save_pretrained()."
            )

    @cached_property
    def processor(self) -> Any:
        return self.load_processor()

    def load_processor(self, **options: Any) -> Any:
        import transformers

        try:
            return getattr(transformers, self.auto_processor).from_pretrained(
                self.folder,
                trust_remote_code=self.settings.trust_remote_code,
                local_files_only=True,
                **options,
            )
        except Exception as error:
            raise BadInput(
                f"{self.auto_processor} cannot load {self.folder} ({first_line(error)}). "
                "Save the tokenizer or processor there again with save_pretrained()."
            ) from None

    @cached_property
    def labels(self) -> list[str]:
        names = self.config.get("id2label") or {
            i: f"LABEL_{i}" for i in range(self.config.get("num_labels", 2))
        }
        return [str(names[index]) for index in sorted(names, key=int)]

    def class_id(self, label: object) -> int | None:
        """The class that a label names, as an id or by name. Unknown labels are counted, not scored."""
        return self.label_matcher.class_id(label)

    def check_labels(self) -> None:
        """After the last row is read."""
        if "label_matcher" in vars(self):
            self.label_matcher.check_numbering(self.files.data)

    @cached_property
    def label_matcher(self) -> LabelMatcher:
        return LabelMatcher(self.labels, self.unknown_labels, self.label_notes)
