"""Files that the real `datasets` library writes. onnxship reads them without it."""

import pytest

from onnxship.data import builtin
from onnxship.pipelines.selection import select_samples
from onnxship.settings import Settings
from support.steps import task_of, write_rows

datasets = pytest.importorskip("datasets")
pytestmark = pytest.mark.slow

WRITERS = {
    "folder": lambda rows, path: rows.save_to_disk(path, num_shards=2),
    "splits": lambda rows, path: datasets.DatasetDict(train=rows.take(1), test=rows).save_to_disk(path),
    "rows.parquet": lambda rows, path: rows.to_parquet(path),
    "rows.json": lambda rows, path: rows.to_json(path),
    "rows.csv": lambda rows, path: rows.to_csv(path),
}


@pytest.fixture
def evidence(tiny):
    def run(kind, data):
        settings = Settings.parse({"source": tiny(kind), "data": data})
        return select_samples(task_of(tiny(kind), settings)).evidence

    return run


@pytest.mark.parametrize("name", WRITERS)
def test_tagged_words(name, evidence, tmp_path):
    words = [text.split() for text in builtin.sentences()]
    rows = [{"tokens": some, "ner_tags": ["B-LOC", *["O"] * (len(some) - 1)]} for some in words]
    saved = datasets.Dataset.from_list(rows)
    if name not in ("rows.json", "rows.csv"):  # These keep the numbers and lose the names.
        saved = saved.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=["B-LOC", "O"])))
    WRITERS[name](saved.shuffle(seed=0), str(tmp_path / name))
    assert evidence("tagger", tmp_path / name) == evidence("tagger", write_rows(tmp_path / "a.jsonl", rows))


@pytest.mark.parametrize("name", ["folder", "splits", "rows.parquet"])
def test_pictures(name, evidence, tmp_path):
    rows = [{"image": str(tmp_path / f"{seed}.png"), "label": f"LABEL_{seed % 3}"} for seed in range(9)]
    for seed, row in enumerate(rows):
        builtin.picture(seed).save(row["image"])
    labels = datasets.ClassLabel(names=["LABEL_2", "LABEL_0", "LABEL_1"])
    saved = (
        datasets.Dataset.from_list(rows).cast_column("image", datasets.Image()).cast_column("label", labels)
    )
    WRITERS[name](saved, str(tmp_path / name))
    clean = evidence("image_classifier", write_rows(tmp_path / "a.jsonl", rows))
    assert evidence("image_classifier", tmp_path / name) == clean
