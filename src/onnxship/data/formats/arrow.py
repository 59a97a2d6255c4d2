"""Parquet files, and the Arrow files in which the `datasets` library saves to disk."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow.parquet import ParquetFile

from onnxship.data.labels import Classes, Declared
from onnxship.data.reading import Reading, refusing_damage
from onnxship.data.row import Row

# A row may hold a whole clip, so batches are small to bound the memory.
BATCH_ROWS = 128
FAILURES = (pyarrow.ArrowException, OSError, UnicodeError)


def read_parquet(path: Path, reading: Reading) -> Iterator[Row]:
    with refusing_damage(path, *FAILURES), ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        wanted = _wanted(file.schema_arrow, path, reading)
        batches = file.iter_batches(BATCH_ROWS, columns=wanted, use_threads=False)
        yield from _rows(file.schema_arrow, batches, path, reading)


def read_arrow(path: Path, reading: Reading) -> Iterator[Row]:
    with refusing_damage(path, *FAILURES), pyarrow.OSFile(str(path)) as file:
        has_index = file.read(6) == b"ARROW1"
        file.seek(0)
        reader = pyarrow.ipc.open_file(file) if has_index else pyarrow.ipc.open_stream(file)
        stored = map(reader.get_batch, range(reader.num_record_batches)) if has_index else reader
        wanted = _wanted(reader.schema, path, reading)
        batches = (
            batch.select(wanted).slice(start, BATCH_ROWS)
            for batch in stored
            for start in range(0, len(batch), BATCH_ROWS)
        )
        yield from _rows(reader.schema, batches, path, reading)


def _wanted(schema: Any, path: Path, reading: Reading) -> list[str]:
    return reading.wanted(schema.names, str(path)) or schema.names[:1]


def _rows(schema: Any, batches: Iterable[Any], path: Path, reading: Reading) -> Iterator[Row]:
    header, base, classes = schema.names, path.parent, _declared_classes(schema)
    records = (record for batch in batches for record in batch.to_pylist())
    for number, record in enumerate(records, start=1):
        yield reading.row(_labelled(record, classes), f"Row {number} of {path}", base, header)


def _declared_classes(schema: Any) -> dict[str, Any]:
    """`datasets` stores a class as a number, in an order of its own that need not be the model's."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {column: _classes_in(feature) for column, feature in features.items()}
    return {}


def _classes_in(feature: Any) -> Classes | dict[str, Any] | None:
    """A feature's classes or, if it has fields, those of each field."""
    if isinstance(feature, list):
        return _classes_in(feature[0])
    if not isinstance(feature, dict):
        return None
    if feature.get("_type") == "ClassLabel":
        return Classes(feature["names"])
    if "feature" in feature:
        return _classes_in(feature["feature"])
    return {name: found for name, field in feature.items() if (found := _classes_in(field))} or None


def _labelled(value: Any, classes: Classes | dict[str, Any] | None) -> Any:
    if classes is None:
        return value
    if isinstance(value, list):
        return [_labelled(item, classes) for item in value]
    if isinstance(classes, dict):
        return value and {name: _labelled(field, classes.get(name)) for name, field in value.items()}
    return Declared.of(value, classes) if isinstance(value, int) and 0 <= value < len(classes.names) else None
