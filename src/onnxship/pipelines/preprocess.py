"""A task whose rows go through the user's function, in place of the checkpoint's tokenizer or processor."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_value
from onnxship.core.tensors import Array, Tensors
from onnxship.data.labels import IGNORED
from onnxship.data.row import Row
from onnxship.pipelines.base.classification import Classification
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Encoded, Lengths, Reader, Sample, in_model_types
from onnxship.pipelines.readers.text import TextReader
from onnxship.pipelines.token_classification import TokenClassification
from onnxship.pipelines.user_code import UserFunction, users_fault

MEDIA = ("audio", "image")


class Resized(dict[str, Array]):
    """Tensors that were brought to a length on purpose."""


class PreprocessedTask(HubTask):
    """The head cannot tell what the function made of a row, so only the labels that need no place count."""

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        usual = head.reader
        self.reader = FunctionTextReader(usual) if isinstance(usual, TextReader) else FunctionReader(usual)

    def read(self, row: Row) -> Sample[Any]:
        if isinstance(self.head, Classification):
            return super().read(row)
        return Sample(self.reader.read(row), row.where)

    def encode_row(self, sample: Sample[Any]) -> tuple[Encoded, Any]:
        """For token classification, the function may give `labels` as it would for training."""
        batch = self.reader.encode([sample])
        tags = batch.tensors.pop("labels", None)
        if tags is None or not isinstance(self.head, TokenClassification):
            return batch, sample.label
        return batch, [(token, int(tag)) for token, tag in enumerate(tags[0]) if tag != IGNORED]

    def save_files(self, folder: Path) -> None:
        """The files that the user's function needs are shipped by `--include`."""


class FunctionReader(Reader[Any]):
    """A sample's input is the row itself. The function gives its tensors without a batch axis."""

    inner: Reader[Any]
    """The reader whose place it takes."""

    def __init__(self, usual: Reader[Any]) -> None:
        super().__init__(usual.files, usual.settings)
        self.inner, self.modality, self.columns = usual, usual.modality, usual.columns
        self.input_axes, self.output_axes = usual.input_axes, usual.output_axes

    def builtin_rows(self) -> Iterator[Row]:
        return self.inner.builtin_rows()

    def real_positions(self, batch: Encoded, output: Array) -> Array | None:
        return self.inner.real_positions(batch, output)

    def read(self, row: Row) -> dict[str, Any]:
        # A column that the task does not need may hold addresses, which stay as they are.
        named = [column for column in MEDIA if isinstance(row.get(column), str)]
        paths = {it: str(row.path(it)) for it in named if it == self.modality or "://" not in row.get(it)}
        return {**row.values, **paths}

    def content_hash(self, sample: Sample[Any]) -> str:
        return hash_value({name: array.tobytes().hex() for name, array in self.tensors(sample).items()})

    def encode(self, samples: Sequence[Sample[Any]]) -> Encoded:
        rows = [self.tensors(sample) for sample in samples]
        lengths = [len(np.atleast_1d(next(iter(row.values())))) for row in rows]
        return Encoded({name: _stack([row[name] for row in rows]) for name in rows[0]}, lengths)

    def tensors(self, sample: Sample[Any]) -> Tensors:
        if isinstance(sample.input, Resized):
            return sample.input
        with users_fault(f"{sample.where}: --preprocess"):
            given = self._function(dict(sample.input))
        arrays: Tensors = {}
        if isinstance(given, Mapping):
            with suppress(ValueError):  # A ragged list.
                arrays = {name: np.asarray(value) for name, value in given.items()}
        if not arrays or any(array.dtype.kind not in "biuf" or not array.size for array in arrays.values()):
            raise BadInput(
                f"{sample.where}: --preprocess returned {str(given)[:80]}. Return a dict of tensors or lists "
                'of numbers, such as {"input_ids": [101, 2023, 102]}.'
            )
        return in_model_types(arrays)

    @cached_property
    def _function(self) -> Callable[[dict[str, Any]], object]:
        assert self.files.preprocess
        function = UserFunction(self.files.preprocess).load()
        wants_folder = "checkpoint" in inspect.signature(function).parameters
        return partial(function, checkpoint=self.folder) if wants_folder else function


class FunctionTextReader(FunctionReader):
    """Texts are cut and padded here, so the function need do neither."""

    inner: TextReader

    @property
    def lengths(self) -> Lengths:
        return self.inner.lengths

    @property
    def long_inputs(self) -> int:
        return self.inner.long_inputs

    def inspect(self, model: Any, task: str) -> None:
        self.inner.inspect(model, task)

    def of_length(self, samples: Sequence[Sample[Any]], length: int) -> Sample[Any]:
        def resize(row: Array) -> Array:
            middle = np.resize(row[1:-1] if len(row) > 2 else row, length - 2)
            return np.concatenate([row[:1], middle, row[-1:]])

        resized = {name: resize(row) for name, row in self.tensors(samples[0]).items()}
        return Sample(Resized(resized), f"A text of {length} tokens")

    def tensors(self, sample: Sample[Any]) -> Tensors:
        """One value a token, without the padding that the function may have added."""
        given = {
            name: row[0] if row.ndim == 2 and len(row) == 1 else row
            for name, row in super().tensors(sample).items()
        }
        ids = given.get("input_ids")
        if ids is None or ids.ndim != 1 or any(row.shape != ids.shape for row in given.values()):
            shapes = ", ".join(f"{name} {list(row.shape)}" for name, row in given.items())
            raise BadInput(
                f"{sample.where}: --preprocess gave {shapes}. Give input_ids, and one value a token in each."
            )
        if not 0 <= ids.min() <= ids.max() < self.config.get("vocab_size", np.inf):
            raise BadInput(
                f"{sample.where}: --preprocess gave an id beyond the model's table. Check its vocabulary."
            )
        real = given.setdefault("attention_mask", np.ones_like(ids)).astype(bool)
        return {name: row[real] for name, row in given.items()}

    def encode(self, samples: Sequence[Sample[Any]]) -> Encoded:
        whole = [self.tensors(sample) for sample in samples]
        rows = [{name: self._cut(row) for name, row in tensors.items()} for tensors in whole]
        lengths = [len(row["input_ids"]) for row in rows]
        fills = {"input_ids": self.config.get("pad_token_id") or 0, "labels": IGNORED}
        tensors = {
            name: _stack([row[name] for row in rows], fills.get(name, 0), self.inner.padded_length or 0)
            for name in rows[0]
        }
        return Encoded(tensors, lengths, cut=lengths != [len(row["input_ids"]) for row in whole])

    def _cut(self, row: Array) -> Array:
        """The last token closes the text, and stays."""
        most = self.inner.tested_length
        return row if len(row) <= most else np.concatenate([row[: most - 1], row[-1:]])


def _stack(rows: list[Array], fill: int = 0, at_least: int = 0) -> Array:
    shape = np.max([row.shape for row in rows], axis=0).astype(int).clip(min=at_least)
    batch = np.full((len(rows), *shape), fill, rows[0].dtype)
    for index, row in enumerate(rows):
        batch[index, ...][tuple(map(slice, row.shape))] = row
    return batch
