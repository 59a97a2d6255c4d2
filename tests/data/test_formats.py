"""Each way to save the rows gives the samples of the clean JSON Lines file, or a message with the cause."""

import csv
import gzip
import io
import json
import tracemalloc
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxship.core.errors import BadInput
from onnxship.data import limits
from onnxship.data.loading import read_rows
from support.data_files import class_label, lines, pairs, parquet, save_to_disk, table, workbook
from support.steps import Steps

TEXTS = ["Great café, really", "NA", "null", "007", 'She said "no"; twice', "two\nlines", "1.50", "a|b", "£5"]
ROWS = [{"text": text, "label": index % 2} for index, text in enumerate(TEXTS)]
COLUMNS = {name: [row[name] for row in ROWS] for name in ("text", "label")}
CSV = table(ROWS)
NOT_UTF_8 = "is not UTF-8 text. The file is in a Windows code page"
CELLS = [list(COLUMNS), *(list(row.values()) for row in ROWS)]


def npz(**arrays):
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def labelled(spell):
    return [row | {"label": spell(row["label"])} for row in ROWS]


FORMS = {
    "bom.jsonl": lines(ROWS).encode("utf-8-sig"),
    "utf-16.jsonl": lines(ROWS).encode("utf-16"),
    "joined.jsonl": lines(ROWS[:3]).encode("utf-8-sig") + lines(ROWS[3:]).encode("utf-8-sig"),
    "blank-lines.jsonl": lines(ROWS).replace("\n", "\r\n \r\n"),
    "list.jsonl": json.dumps(ROWS),
    "no-suffix": lines(ROWS),
    "lines.json": lines(ROWS),
    "list.json": json.dumps(ROWS, indent=2).encode("utf-16"),
    "objects.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped.json": json.dumps({"version": [1], "data": ROWS, "more": {}}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(column)) for name, column in COLUMNS.items()}),
    "other-names.jsonl": lines({"Sentence": row["text"], "labels": row["label"], "id": 1} for row in ROWS),
    "split.json": json.dumps({"columns": CELLS[0], "index": list(range(len(ROWS))), "data": CELLS[1:]}),
    "index.json": json.dumps(dict(enumerate(ROWS))),
    "packed.jsonl.gz": gzip.compress(lines(ROWS).encode()),
    "PACKED.CSV.GZ": gzip.compress(CSV.encode("utf-16")),
    "plain.xlsx": workbook(rows=CELLS),
    "side-note.xlsx": workbook(rows=[*CELLS[:3], [*CELLS[3], None, "check this"], *CELLS[4:]]),
    "windows.xlsx": workbook(rows=[[cell.replace("\n", "_x000D_\n"), label] for cell, label in CELLS]),
    "report.xlsx": workbook(notes=[["Made in May"]], rows=[["Reviews"], [], *CELLS, [], ["Total", 4]]),
    "plain.csv": CSV,
    "CAPITALS.CSV": table(ROWS, ["TEXT ", " Label"]),
    "bom-crlf.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "utf-16-unmarked.csv": CSV.encode("utf-16-be"),
    "decomposed.csv": unicodedata.normalize("NFD", CSV),
    "semicolons.csv": "sep=;\n" + table(ROWS, delimiter=";"),
    "tabs.csv": table(ROWS, delimiter="\t"),
    "quoted.csv": table(ROWS, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "title.csv": "Review,\n,\nExported by,Ana\n\n" + CSV + ",\n,\n",
    "notes.csv": "Comment,exported in May\n\n" + CSV,
    "note.csv": "Exported by,Ana\n" + table(ROWS, ["sentence", "class"]),
    "comma-in-title.csv": "Review, May\n" + table(ROWS, delimiter=";"),
    "indexed.csv": table([{"": index, **row, " ": ""} for index, row in enumerate(ROWS)]),
    "joined.csv": table(ROWS[:3]) + table(ROWS[3:]),
    "totals.csv": CSV + "Total,4\n\n",
    "from-a-web-page.csv": CSV.replace(" ", "\xa0"),
    "floats.csv": table(labelled(float)),
    "names.csv": table(labelled(["Negative", "POSITIVE "].__getitem__)),
    "booleans.csv": table(labelled(["FALSE", "TRUE"].__getitem__)),
    "quoted.tsv": table(ROWS, delimiter="\t"),
    "excel-unicode.txt": table(ROWS, delimiter="\t").encode("utf-16"),
    "plain.parquet": parquet(ROWS),
    "own-order.parquet": parquet(
        labelled(lambda label: 1 - label), label=class_label("positive", "negative")
    ),
    "other-names.parquet": parquet(ROWS, label=class_label("bad", "good")),
    "plain.npz": npz(**COLUMNS),
    "bytes.npz": npz(texts=np.char.encode(TEXTS, "utf-8"), y=np.array(COLUMNS["label"])[:, None]),
}


@pytest.fixture
def clean(selected, saved):
    selection = selected(saved("clean.jsonl", lines(ROWS)))
    assert pairs(selection) == {row["text"]: row["label"] for row in ROWS} and not selection.notes
    return selection


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gives_the_clean_samples(name, selected, saved, clean):
    assert selected(saved(name, FORMS[name])).evidence == clean.evidence


@pytest.mark.parametrize(
    "layout",
    [
        "data/{split}-0000{shard}-of-00002.parquet",
        "{split}-0000{shard}-of-00002-9f{shard}a.parquet",
        "sst2/{split}/000{shard}.parquet",
    ],
)
def test_the_shards_of_a_hub_data_set_give_its_validation_split(layout, selected, saved, clean):
    for shard, rows in enumerate((ROWS[:4], ROWS[4:])):
        saved(f"set/{layout.format(split='validation', shard=shard)}", parquet(rows))
        for split in ("train", "test"):
            saved(f"set/{layout.format(split=split, shard=shard)}", parquet([{"text": split, "label": 0}]))
    selection = selected(saved("set/README.md", "A data set").parent)
    assert selection.evidence == clean.evidence and "'validation' split" in selection.notes[0]


def test_shards_of_two_configurations_are_ambiguous(refusal, saved, tmp_path):
    for name in ("cola", "sst2"):
        saved(f"set/{name}/validation-00000-of-00001.parquet", parquet(ROWS))
    assert "holds cola/validation, sst2/validation" in refusal(tmp_path / "set")


def test_a_datasets_folder_gives_its_validation_split(selected, clean, tmp_path):
    save_to_disk(tmp_path / "set/train", ROWS[:2])
    save_to_disk(tmp_path / "set/validation", ROWS, label=class_label("negative", "positive"))
    (tmp_path / "set/dataset_dict.json").write_text('{"splits": ["train", "validation"]}')

    selection = selected(tmp_path / "set")

    assert selection.evidence == clean.evidence
    assert selection.notes == ("The data's 'validation' split was used.",)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", 'Review, please\r\n\n"NA\n[1] 007'),
        ("a.json", json.dumps(["Review, please", '"NA', "[1] 007"])),
    ],
)
def test_bare_texts(name, content, selected, saved):
    assert pairs(selected(saved(name, content))) == dict.fromkeys(["Review, please", '"NA', "[1] 007"])


@pytest.mark.parametrize("above", ["", "Review\n", "Review,May\n\n"])
@pytest.mark.parametrize("between", ["\n", "\n\n"])
@pytest.mark.parametrize("column", ["text", "message"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_row_that_looks_more_like_a_header_is_still_a_row(
    above, between, column, delimiter, selected, saved
):
    rows = [f"{column},source,spam", "Fine,web,n", "Buy pills now,review,y", "Hello,text,y", "Dull,web,n"]
    data = saved("a.csv", (above + between.join(rows)).replace(",", delimiter))
    assert set(pairs(selected(data))) == {"Fine", "Buy pills now", "Hello", "Dull"}


def test_a_number_may_be_typed_in_full_width(saved):
    (row,) = read_rows(saved("a.csv", "text,score\nFine,\uff14\uff0e\uff15\n"))
    assert row.optional_number("score") == 4.5


def test_a_row_does_not_choose_the_delimiter(selected, saved):
    data = saved("a.csv", "text;source\nBuy, review, y, now;web\nFine;web\n")
    assert set(pairs(selected(data))) == {"Buy, review, y, now", "Fine"}


def test_a_cell_of_a_workbook_is_never_split(selected, refusal, saved):
    texts = ["Fine;1", "Dull;0"]
    assert set(pairs(selected(saved("a.xlsx", workbook(rows=zip(["text", *texts])))))) == set(texts)
    assert "It starts with: 'text;label'" in refusal(
        saved("b.xlsx", workbook(rows=zip(["text;label", *texts])))
    )


def test_a_message_names_the_row_of_the_sheet(saved):
    rows = read_rows(
        data := saved("a.xlsx", workbook(rows=[["Reviews"], [], ["text", "label"], ["a\nb", 1], ["c", 0]]))
    )
    assert [row.where for row in rows] == [f"Row 4 of {data}", f"Row 5 of {data}"]


def test_a_quote_in_a_tsv_that_quotes_nothing_swallows_no_rows(selected, saved):
    data = saved("glue.tsv", 'sentence\tlabel\n"It opens\t1\ngoes on\t0\nand ends"\t1\n')
    assert pairs(selected(data)) == {'"It opens': 1, "goes on": 0, 'and ends"': 1}


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "El niño comió ¿qué? – très drôle, schön"),  # noqa: RUF001
        ("cp1250", "Zażółć gęślą jaźń, to był świetny film i polecam go każdemu"),
        ("cp1250", "Kiváló előadás, gyönyörű történet, nagyszerű színészek"),
        ("cp1251", "Очень хороший фильм, рекомендую всем посмотреть его вместе со своими детьми и друзьями"),  # noqa: RUF001
        ("gb18030", "北京"),
        ("cp932", "ストーリーが最高の映画でした。家族みんなで楽しめたので、シリーズの続編も見たいです。"),
    ],
    ids=lambda value: value[:6],
)
def test_a_windows_code_page_is_refused_and_never_guessed(encoding, text, refusal, saved):
    data = saved("a.csv", table([{"text": text}]).encode(encoding))
    assert f"Line 2 of {data} {NOT_UTF_8}" in refusal(data)


@pytest.mark.parametrize("text", ["Zoé", "£5", "“Don’t buy”", "ÉTÉ À PARIS", "Größe"])  # noqa: RUF001
def test_a_few_words_in_windows_1252_are_refused(text, refusal, saved):
    assert NOT_UTF_8 in refusal(saved("a.txt", text.encode("cp1252")))


@pytest.mark.parametrize("text", ["😊😊😊", "★★★☆☆", "Ã©", "a\x07b", "\x1b[31mred é", "coding: cp1251 é"])
def test_utf_8_that_looks_garbled_is_still_utf_8(text, selected, saved):
    selection = selected(saved("a.txt", text))
    assert list(pairs(selection)) == [text] and not selection.notes


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1251", "Фильм был отличный"), ("cp1250", "Film był świetny, żółć gęślą")]
)
def test_a_few_lines_in_a_code_page_are_found_among_many_in_english(encoding, text, refusal, saved):
    data = saved("a.txt", ("The film was long and dull.\n" * 1000 + f"{text}\n" * 5).encode(encoding))
    assert f"Line 1001 of {data} {NOT_UTF_8}" in refusal(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_the_first_accent_may_be_far_into_the_file(encoding, saved):
    data = saved("a.txt", (f"{'plain words ' * 100}\n" * 200 + "très drôle\n").encode(encoding))
    assert list(read_rows(data))[-1].text("text") == "très drôle"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("shift", range(4))
def test_a_character_that_a_read_cuts_in_two_does_not_mislead(encoding, shift, saved):
    text = "a" * shift + "北京😊é😊 " * 9000 + "上"
    assert [row.text("text") for row in read_rows(saved("a.txt", text.encode(encoding)))] == [text]


@pytest.mark.parametrize("text", ["#  -*- coding: cp1251 -*-", '<meta charset="shift_jis">'])
def test_a_row_of_utf_8_that_names_another_encoding_is_only_text(text, saved):
    data = saved("a.txt", f"{text}\ntrès drôle\n")
    assert [row.text("text") for row in read_rows(data)] == [text, "très drôle"]


def test_columns_can_be_named_and_swapped(selected, saved, clean):
    data = saved("a.csv", table(ROWS, ["label", "Polarity"]))
    selection = selected(data, columns=["text=label", "label=polarity"])
    assert selection.evidence == clean.evidence
    assert "The column 'Polarity' was read as label." in selection.notes


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npz"])
def test_the_users_own_preprocessing_gets_every_column(name, saved, tiny):
    rows = [{"ids": f"2 {row + 5} 3", "question": "a", "sentence": "b", "labels": row} for row in (0, 1)]
    content = {
        "a.csv": table([{"ids": row["ids"], "labels": row["labels"]} for row in rows], delimiter=";"),
        "a.parquet": parquet(rows, labels=class_label("negative", "positive")),
        "a.npz": npz(**{column: [row[column] for row in rows] for column in rows[0]}),
    }
    code = saved("own.py", "def encode(row):\n    return {'input_ids': [int(i) for i in row['ids'].split()]}")

    def evidence(data):
        return Steps.of(tiny("classifier"), data=data, preprocess=f"{code}:encode").checkpoint.evidence

    assert evidence(saved(name, content[name])) == evidence(saved("clean.jsonl", lines(rows)))


def test_what_was_skipped_is_counted_and_no_row_is_quoted(selected, saved):
    selection = selected(saved("a.csv", "Secret title\ntext,mood\nsecret,1\n secret,1\n,0\n,1\n\nother,0\n"))
    assert selection.notes == (
        "No column was read as label. If the data has one, pass --columns label=COLUMN.",
        "Skipped lines above the header: 1.",
        "Skipped rows whose input is empty or is not valid text: 2.",
        "Skipped duplicates of the rows that were used: 1.",
    )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "text,label\nfine,1\nfine, really,1\n", "Line 3 of"),
        ("a.csv", "```csv\ntext,label\nfine,1\n```\n", "has 1 values, and the header has 2"),
        ("a.csv", 'text,label\n"open,1\nnext,0\n', "quotation mark out of place"),
        ("a.csv", "body,kind\nfine,praise\ndull,review\nlate,praise\n", "no header with a 'text' column"),
        ("a.csv", "body,source,spam\nBuy,review,y\nFine,review,n\n", "no header with a 'text' column"),
        (
            "a.csv",
            "body,source,spam\nFine,web,n\nBuy,review,y\nDull,sms,n\n",
            "no header with a 'text' column",
        ),
        ("a.csv", "text\nfine,1\ndull,0\n", "has 2 values, and the header has 1"),
        ("a.csv", "text,label,text\na,1,b\n", "either could be the text"),
        ("a.csv", "question,sentence\na,b\n", "--columns text=COLUMN"),
        ("a.csv", "text,label\n,1\n", "No other row can be used"),
        ("a.csv", "text,label\n", "has no rows"),
        ("a.csv", "text\ncafé\nnaïve\n".encode() + "drôle\n".encode("cp1252"), "Line 4 of"),
        ("a.txt", "The café is open.\n".encode() + "très drôle\n".encode("cp1252"), "Line 2 of"),
        ("a.csv", CSV.encode("cp1252"), NOT_UTF_8),
        ("a.csv.gz", gzip.compress(CSV.encode("cp1252")), NOT_UTF_8),
        ("a.json", json.dumps(ROWS, ensure_ascii=False).encode("cp1252"), NOT_UTF_8),
        ("a.txt", (f"{'plain words ' * 100}\n" * 200 + "très drôle\n").encode("cp1252"), "Line 201 of"),
        ("a.txt", "Фильм был отличный\n".encode("utf-16-le"), "UTF-16 without a byte order mark"),
        ("a.csv", "text\nfine\0\n", "has a NUL character"),
        ("a.txt", b"one row\nand another\n" + bytes(4096), "not a text file"),
        ("a.csv", CSV.encode("utf-16")[:-1], "cut off"),
        ("a.csv", bytes(range(256)) + bytes(40), "not a text file"),
        ("a.txt", "1\tfine\n0\tdull\n", "no header that says which is which"),
        ("a.txt", "EU NNP B-ORG\nrejects VBZ O\n", "CoNLL"),
        ("a.json", json.dumps(ROWS)[:-20], "Item 9 of"),
        ("a.jsonl", '["a", "b"]\n["c", "d"]\n', "not a JSON object"),
        ("a.xlsx", npz(a=[1]), "not a whole Excel workbook"),
        ("a.xlsx", workbook(rows=CELLS)[:-30], "not a whole Excel workbook"),
        ("a.xlsx", workbook(train=CELLS, test=CELLS), "'train' and 'test'"),
        ("a.xlsx", workbook(rows=[["body"], ["fine"]]), "no header with a 'text' column"),
        ("a.jsonl.gz", gzip.compress(lines(ROWS).encode())[:-12], "cut off or damaged"),
        ("a.parquet.gz", gzip.compress(parquet(ROWS)), "compressed"),
        ("a.xlsx", "", "is empty"),
        ("a.yaml", "- text: a", "does not tell its format"),
        ("a.parquet", parquet(ROWS)[:-9], "cut off or damaged"),
        ("a.npz", npz(**COLUMNS)[:-30], "cut off or damaged"),
        ("a.npz", npz(text=np.array(TEXTS, dtype=object)), "pickled objects"),
        ("a.npz", npz(text=TEXTS, label=[1]), "differ in length"),
        ("a.npz", npz(input_ids=[[1, 2]]), "before the tokenizer"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_what_is_ambiguous_or_broken_is_refused(name, content, cause, refusal, saved):
    assert cause in refusal(saved(name, content))


def test_a_wrong_column_option_or_path_is_corrected(refusal, saved):
    data = saved("sets/rows.csv", CSV)
    assert "Did you mean 'label'?" in refusal(data, columns={"label": "lable"})
    assert "this task reads no 'body'" in refusal(data, columns={"body": "text"})
    assert f"Did you mean {data}?" in refusal(data.with_name("row.csv"))
    assert f"such as {data}" in refusal(data.parent)


@pytest.mark.parametrize(
    ("name", "start", "unit", "cause"),
    [
        ("a.jsonl", '{"text": "', "a", "longer than the 16 MiB"),
        ("a.json", '[{"text": "', "a", "longer than the 16 MiB"),
        ("a.csv", 'text\n"', "a" * 999 + "\n", "longer than the 16 MiB"),
        ("a.json", "", "[", "nested more than 32 levels"),
    ],
    ids=["line", "item", "open quote", "nesting"],
)
def test_a_row_beyond_the_limits(name, start, unit, cause, refusal, saved):
    assert cause in refusal(saved(name, start + unit * (limits.ROW_LENGTH * 9 // 8 // len(unit))))


@pytest.mark.parametrize(
    ("kind", "row"),
    [
        ("classifier", lambda: {"text": "the train " * 1_500_000}),
        ("tagger", lambda: {"tokens": ["train" * 20] * 20_000}),
        ("windowed_writer", lambda: {"messages": [{"role": "user", "content": "the train " * 50_000}] * 3}),
    ],
)
def test_a_text_beyond_the_limit_is_refused_before_it_is_tokenized(kind, row, refusal, saved):
    assert "a text may have 1,000,000" in refusal(saved("a.jsonl", lines([row()])), kind)


def test_a_workbook_whose_cells_repeat_one_long_text_is_refused(refusal, saved, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 1 << 20)
    assert "unpacks to more" in refusal(saved("a.xlsx", workbook(rows=[["text"], *[["a" * 30_000]] * 40])))


@pytest.mark.parametrize("depth", [limits.NESTING, 5000])
def test_a_line_nested_too_deep(depth, refusal, saved):
    assert "nested more than" in refusal(saved("a.jsonl", f'{{"a": {"[" * depth}{"]" * depth}}}\n' * 2))


def test_a_file_beyond_the_limit_is_not_read(refusal, saved, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", len(CSV))
    assert "a data file may have" in refusal(saved("a.csv", CSV * 2))


@pytest.mark.parametrize(("name", "write"), [("a.jsonl", lines), ("a.csv", table)])
def test_memory_does_not_grow_with_the_rows(name, write, selected, saved):
    def peak(count):
        data = saved(
            name, write([{"text": f"{row:400}.{'a' * 400}", "label": f"n{row}"} for row in range(count)])
        )
        tracemalloc.start()
        assert selected(data, max_samples=20).evidence.rows == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(6000) < peak(2000) + 100_000


texts = st.text(st.sampled_from(list("ab07 ,;|\t\"'\n\\#é北\u2028😀")), max_size=8)
texts = texts.filter(lambda text: text.strip())
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])


@given(
    st.lists(texts, min_size=1, max_size=6),
    st.sampled_from(",;|\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    encodings,
)
def test_any_table_comes_back_as_it_was_written(tmp_path_factory, written, delimiter, quoting, end, encoding):
    rows = [{"id": index, "text": text, "label": 1} for index, text in enumerate(written)]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(table(rows, delimiter=delimiter, quoting=quoting, lineterminator=end).encode(encoding))
    assert [row.text("text") for row in read_rows(path)] == [text.strip() for text in written]


@given(
    st.lists(texts, min_size=1, max_size=6), st.sampled_from([lines, json.dumps]), encodings, st.booleans()
)
def test_any_json_comes_back_as_it_was_written(tmp_path_factory, written, write, encoding, misnamed):
    path = tmp_path_factory.getbasetemp() / ("any.json" if misnamed else "any.jsonl")
    path.write_bytes(write([{"text": text} for text in written]).encode(encoding))
    assert [row.text("text") for row in read_rows(path)] == [text.strip() for text in written]


@settings(max_examples=300)
@given(st.sampled_from(sorted(FORMS)), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(selected, tmp_path_factory, name, data):
    content = FORMS[name] if isinstance(FORMS[name], bytes) else FORMS[name].encode()
    at, cut = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 20))
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(content[:at] + data.draw(st.binary(max_size=4)) + content[at + cut :])
    try:
        assert selected(path).held_out
    except BadInput as refused:
        assert name in str(refused)
