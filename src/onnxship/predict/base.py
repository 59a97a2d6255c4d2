"""What every task shares: finding a release's files, and answering one input or a list of them."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from onnxship.predict.session import Session
from onnxship.predict.tensors import MASK, Array, Tensors

SETTINGS_FILE = "predict.json"


class InputError(ValueError):
    """An input or an option cannot be used as given. The message has the cause and the fix."""


class Predictor:
    """Takes the tensors of one row by name, and gives the graph's outputs by name."""

    example: ClassVar[Any] = None
    """An input, for the model card and the command's help."""
    example_options: ClassVar[dict[str, Any]] = {}
    """The options that a call cannot do without."""
    at_once: ClassVar[int] = 1
    """How many inputs of a list are in memory as tensors at a time."""

    def __init__(
        self,
        folder: str | Path = Path(__file__).parent,
        *,
        variant: str | None = None,
        files: Mapping[str, str | Path] | None = None,
        threads: int | None = None,
        providers: Sequence[str] = ("CPUExecutionProvider",),
        trust_remote_code: bool = False,
    ) -> None:
        """It runs the recommended files, or those of a `variant` such as "fp32", or `files` by graph."""
        # Links are followed once, so all files are of one release, even if a link moves on to the next.
        self.folder, self._trusts = Path(folder).resolve(), trust_remote_code
        self.settings, self.config = self.read(SETTINGS_FILE), self.read("config.json")
        if not self.settings:
            raise InputError(f"{folder} has no {SETTINGS_FILE}. Give the folder of a whole release.")
        paths = self._released(variant) if files is None else files
        self.graphs = {name: Session(self.folder / path, threads, providers) for name, path in paths.items()}
        self.prepare()

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """The answer to one input or, for a list of inputs, the list of their answers."""
        if self.is_one(inputs):
            return self.predict([inputs], **options)[0]
        parts = (inputs[start : start + self.at_once] for start in range(0, len(inputs), self.at_once))
        return [answer for part in parts for answer in self.predict(part, **options)]

    def outputs(self, given: Any, **options: Any) -> Tensors:
        """The graph's own outputs for one input, with their batch axis."""
        return self.run([self.encode(given, **options)])[0]

    # What a task changes

    def prepare(self) -> None:
        """Load the tokenizer or the processor."""

    def is_one(self, inputs: Any) -> bool:
        return not isinstance(inputs, list)

    def encode(self, given: Any, *_: Any, **options: Any) -> Tensors:
        """One input as a batch of one."""
        shapes = self.graph.shapes
        if not isinstance(given, Mapping) or shapes.keys() - {MASK, *given}:
            raise InputError(f"This model takes tensors. Give a dict of one row's {', '.join(shapes)}.")
        row = {name: np.array(given[name], ndmin=len(shapes[name])) for name in shapes if name in given}
        if MASK in shapes and MASK not in row:
            row[MASK] = np.ones(next(iter(row.values())).shape[:2], np.int64)
        return self.fitted(row, self.config.get("pad_token_id") or 0)

    def run(self, rows: list[Tensors]) -> list[Tensors]:
        return [self.graph(row) for row in rows]

    def predict(self, inputs: list[Any], *_: Any, **options: Any) -> list[Any]:
        rows = self.run([self.encode(given, **options) for given in inputs])
        return [{name: output[0] for name, output in row.items()} for row in rows]

    # What a task uses

    @property
    def graph(self) -> Session:
        return self.graphs[self.settings["graphs"][0]]

    def read(self, name: str) -> dict[str, Any]:
        """A JSON file of the release. Empty if there is none."""
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def load(self, auto_class: str, **options: Any) -> Any:
        """The release's tokenizer or processor, by transformers."""
        if self.settings.get("own_code") and not self._trusts:
            raise InputError(
                "This model's tokenizer or processor is code of its author's. "
                "If you trust that, pass trust_remote_code=True."
            )
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would warn that torch is absent.
        import transformers

        options |= {"local_files_only": True, "trust_remote_code": self._trusts}
        return getattr(transformers, auto_class).from_pretrained(self.folder, **options)

    def fitted(self, row: Tensors, pad_token: int = 0, side: str = "right") -> Tensors:
        """Padded to the one length that the file takes, if it has one."""
        fitted = dict(row)
        for name, array in row.items():
            if length := self.graph.fixed_length(name):
                if array.shape[1] > length:
                    raise InputError(f"{name} has a length of {array.shape[1]}. Cut it to {length}.")
                fitted[name] = padded(array, length, pad_token if name == "input_ids" else 0, side)
        return fitted

    def _released(self, variant: str | None) -> dict[str, str]:
        files = {}
        for graph in self.read("onnxship.json").get("graphs", []):
            if graph["name"] in self.settings["graphs"]:
                released = {it["variant"]: it["file"] for it in graph["variants"] if it["released"]}
                if variant and variant not in released:
                    raise InputError(
                        f"The release has no {variant} file. Choose from: {', '.join(released)}."
                    )
                files[graph["name"]] = released[variant] if variant else graph["recommended"]
        if not files:
            raise InputError(f"{self.folder} has no onnxship.json. Copy that too, or name the `files`.")
        return files


def padded(array: Array, length: int, fill: int, side: str) -> Array:
    """Along the axis after the batch."""
    widths = [(0, 0)] * array.ndim
    widths[1] = (0, length - array.shape[1]) if side == "right" else (length - array.shape[1], 0)
    return np.pad(array, widths, constant_values=fill)


def softmax(logits: Array) -> Array:
    odds = np.exp(logits.astype(float) - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits.astype(float)))
