"""Time and peak memory of sampling a large data file, in each format and at two sizes.

python benchmarks/large_data.py [ROWS]
"""

from __future__ import annotations

import csv
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from onnxship.pipelines.base.reader import TaskSettings
from onnxship.settings.records import UserFiles

FORMATS = ("jsonl", "json", "csv", "parquet", "npz")


def write(folder: Path, count: int) -> None:
    import numpy as np
    import pyarrow.parquet

    from onnxship.data.builtin import sentences

    some = sentences()
    texts = [f"{some[row % len(some)][:80]} {row}" for row in range(count)]
    columns = {"text": texts, "label": [2 * row // count for row in range(count)]}
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    (folder / "config.json").write_text(json.dumps({"architectures": ["BertForSequenceClassification"]}))
    (folder / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (folder / "rows.json").write_text(json.dumps(rows))
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *(row.values() for row in rows)])
    pyarrow.parquet.write_table(pyarrow.table(columns), folder / "rows.parquet")
    np.savez(folder / "rows.npz", text=texts, label=columns["label"])


def sample(data: Path) -> str:
    from onnxship.pipelines.registry import open_task
    from onnxship.pipelines.selection import select_samples
    from onnxship.settings import Settings

    settings = Settings.parse({"source": data.parent, "data": data})
    started = time.perf_counter()
    evidence = select_samples(
        open_task(UserFiles.of(settings, data.parent), TaskSettings.of(settings))
    ).evidence
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return (
        f"{data.suffix:9}{evidence.rows:>10} rows{seconds:7.1f} s{peak:6.0f} MiB  {evidence.fingerprint[:8]}"
    )


def main(count: int) -> None:
    """Each job gets a new process, since a peak is never reset."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool, tempfile.TemporaryDirectory() as name:
        for rows in (count // 10, count):
            pool.submit(write, Path(name), rows).result()
            for suffix in FORMATS:
                print(pool.submit(sample, Path(name, f"rows.{suffix}")).result(), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
