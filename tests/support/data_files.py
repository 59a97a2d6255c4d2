"""Rows, written as other tools write them."""

import csv
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet


def table(rows, header=None, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(
        [header or list(rows[0]), *(row.values() for row in rows)]
    )
    return text.getvalue()


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def workbook(**sheets):
    """Each sheet is a list of rows of cells."""
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def arrow_table(rows, **features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    return pyarrow.Table.from_pylist(rows, metadata=metadata)


def class_label(*names):
    return {"names": names, "_type": "ClassLabel"}


def parquet(rows, **features):
    file = io.BytesIO()
    pyarrow.parquet.write_table(arrow_table(rows, **features), file, row_group_size=3)
    return file.getvalue()


def save_to_disk(folder, rows, **features):
    """In two shards, laid out as `datasets` does it. tests/slow/test_datasets.py uses the library itself."""
    folder.mkdir(parents=True)
    whole, shards = arrow_table(rows, **features), [f"data-0000{shard}-of-00002.arrow" for shard in (0, 1)]
    for name, part in zip(shards, (whole[:1], whole[1:]), strict=True):
        with pyarrow.ipc.new_stream(str(folder / name), whole.schema) as writer:
            writer.write_table(part)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in shards]}))
    (folder / "dataset_info.json").write_text(json.dumps({"features": features}))
    return folder


def pairs(selection):
    """The first text and the label of each sample."""
    return {sample.input.first: sample.label for sample in selection.tuning + selection.held_out}
