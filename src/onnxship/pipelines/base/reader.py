"""A reader turns a raw row into tensors, and knows what is short, what is long and what is padding.

Nothing here imports torch until the processor is asked for.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from onnxship.core.errors import BadInput, blaming_input
from onnxship.core.hashing import hash_value
from onnxship.core.model_files import EXTRACTOR_FILES, matching, read_json
from onnxship.core.tensors import Array, Tensors
from onnxship.data.row import Row
from onnxship.gate.cases import Hardship
from onnxship.predict.base import Predictor
from onnxship.settings.records import StepSettings, UserFiles

Input = TypeVar("Input")
Config = Mapping[str, Any]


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
    fixed_shapes: bool
    insists_on_pillow: bool = False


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
    seconds: float = 0
    """How long its clips are in all."""
    sizes: Sequence[tuple[int, int]] = ()
    """The width and height of its pictures, as they were given."""

    @property
    def size(self) -> int:
        return len(next(iter(self.tensors.values())))


class Lengths(NamedTuple):
    """The sizes to try, in the modality's own unit."""

    shortest: int
    traced: tuple[int, int]
    typical: int
    longest: int


class Derived(NamedTuple):
    """How many inputs to make of the rows, and how to make one of some rows."""

    inputs: int
    make: Callable[[Sequence[Sample[Any]]], Sample[Any]]


class Reader(ABC, Generic[Input]):
    modality: str
    columns: tuple[str, ...]
    """What `read` looks for in a row. The data may have other names for them."""
    auto_processor: str
    processor_kind = ""
    """What messages call the processor, if it needs a preprocessor_config.json."""
    input_axes: tuple[str, ...] = ()
    """Names for the input axes that vary, after the batch."""
    output_axes: tuple[str, ...] = ()
    """Names for the output axes that vary and follow no input axis."""
    predictor: type[Predictor] = Predictor
    """What reads these inputs in a release. This one takes tensors, and so suits any `encode`."""
    has_plain_tokenizer = True
    """False if the inputs need more of a tokenizer than tokenizer.json holds, such as its chat template."""
    inner: "Reader[Any] | None" = None
    """A reader that this one is built on, and whose limits are also its own."""

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        self.files, self.folder, self.settings = files, files.folder, settings
        self.config: dict[str, Any] = read_json(self.folder / "config.json")

    # Rows

    @abstractmethod
    def builtin_rows(self) -> Iterator[Row]:
        """They must never change: stored releases and holds know them by fingerprint and by test vectors."""

    def more_builtin_rows(self) -> Iterator[Row]:
        """Rows that follow the built-in ones. They are in no fingerprint, and so they may change."""
        return iter(())

    @abstractmethod
    def read(self, row: Row) -> Input:
        """Check one row's columns. This runs on every row, so it opens no file."""

    def content_hash(self, sample: Sample[Input]) -> str:
        """Tell duplicates apart. A file that the sample names is checked here."""
        return hash_value(sample.input)

    # Tensors

    @abstractmethod
    def encode(self, samples: Sequence[Sample[Input]]) -> Encoded: ...

    def encode_rows(self, samples: Sequence[Sample[Input]]) -> Encoded:
        """Rows as one batch whose answers the measure can read."""
        return self.encode(samples)

    def real_positions(self, batch: Encoded, output: Array) -> Array | None:
        """A mask over the output's leading axes that leaves out padding. None if it has none."""
        return batch.real

    def scored_positions(self, batch: Encoded, output: Array) -> Array | None:
        """Those positions of an output that count in a row's figures."""
        return self.real_positions(batch, output)

    # Lengths

    @property
    def lengths(self) -> Lengths:
        """Where an input has no length that could be set, these only pick rows in `of_length`."""
        return Lengths(0, (1, 2), 3, 4)

    def of_length(self, samples: Sequence[Sample[Input]], length: int) -> Sample[Input]:
        """A sample of the given size, made from real ones."""
        return samples[length % len(samples)]

    @property
    def max_length(self) -> int | None:
        """The most tokens that the release takes of a text. None if nothing limits them."""
        return self.inner.max_length if self.inner else None

    @property
    def tested_length(self) -> int | None:
        """The most tokens that the gate feeds."""
        return self.inner.tested_length if self.inner else None

    @property
    def long_inputs(self) -> int:
        """How many inputs of full length a lossy file is judged on."""
        return 0

    @property
    def harder_inputs(self) -> dict[Hardship, Derived]:
        """What a lossy file is judged on beside the rows."""
        return {"long": Derived(self.long_inputs, lambda rows: self.of_length(rows, self.lengths.longest))}

    @property
    def untested(self) -> Sequence[str]:
        """The inputs that the gate does not try, for the release to name."""
        return self.inner.untested if self.inner else ()

    # Raw input, as the release's predict.py takes it

    def as_given(self, sample: Sample[Input]) -> Any:
        """In plain values, and a file as its bytes. None leaves the sample out of the end-to-end check."""
        return None

    def awkward_inputs(self) -> dict[str, Any]:
        """More inputs for that check, each under the words that name it."""
        return {}

    @property
    def example_input(self) -> Any:
        """For the model card. None stands for the predictor's own."""
        return None

    @property
    def predict_settings(self) -> dict[str, Any]:
        """What the predictor must know, and cannot read in the checkpoint's own files."""
        return {}

    # The processor and its files

    @cached_property
    def processor(self) -> Any:
        return self.load_processor()

    def load_processor(self, **options: Any) -> Any:
        import transformers

        options |= {"trust_remote_code": self.settings.trust_remote_code, "local_files_only": True}
        fix = "Save the tokenizer or processor there again with save_pretrained()."
        with blaming_input(f"{self.auto_processor} cannot load {self.folder}", fix):
            return getattr(transformers, self.auto_processor).from_pretrained(self.folder, **options)

    def check_files(self, names: Collection[str]) -> None:
        """Refuse a checkpoint that could not take raw input."""
        if self.processor_kind and not matching(names, EXTRACTOR_FILES):
            raise BadInput(
                f"{self.files.source} has no preprocessor_config.json, so it cannot take raw input. "
                f"Name its {self.processor_kind} with --processor, or save it there with save_pretrained()."
            )

    def inspect(self, model: Any, task: str) -> None:
        """Check that transformers' loaded model takes these inputs, and note what only it can tell."""

    def save_files(self, folder: Path) -> None:
        """Add the files that consumers need and the checkpoint lacks."""

    @property
    def in_sentence_transformers(self) -> bool:
        """Whether its ONNX backend can run the release."""
        return False


def is_timm(config: Config) -> bool:
    """transformers wraps such a model, and takes its preprocessing and its classes from this config."""
    return "pretrained_cfg" in config


def modality_of(config: Config, processor: Collection[str] = ()) -> str:
    """What a model reads, by the names of its settings, its encoder's and its processor's."""
    encoders = (config.get(name) for name in ("encoder", "encoder_config"))
    keys = {*config, *processor}.union(*(it for it in encoders if isinstance(it, dict)))
    if keys >= {"context_length", "num_input_channels"}:
        return "series"
    if keys & {"sampling_rate", "num_mel_bins", "conv_stride", "feature_projection_input_dim"}:
        return "audio"
    return "image" if keys & {"image_mean", "image_processor_type", "num_channels", "image_size"} else "text"


def in_model_types(arrays: Tensors) -> Tensors:
    """Models take floats of 32 bits, and integers of 64."""
    return {name: a.astype(np.float32 if a.dtype.kind == "f" else np.int64) for name, a in arrays.items()}
