import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support.steps import write_rows


@pytest.fixture(scope="module")
def select(selected, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "rows.jsonl"
    return lambda rows, **options: selected(write_rows(path, rows), **options)


def texts(samples):
    return [sample.input.first for sample in samples]


@given(st.lists(st.text("abcé北", min_size=1, max_size=2), min_size=1, max_size=40), st.integers(1, 30))
def test_no_text_both_tunes_and_judges_whatever_the_order(select, given_texts, most):
    rows = [{"text": text} for text in given_texts]
    selection = select(rows, max_samples=most)

    chosen = texts(selection.tuning + selection.held_out)
    assert selection.held_out and set(chosen) <= set(given_texts)
    assert len(chosen) == len(set(chosen)) == min(most, len(set(given_texts)))
    assert select(rows[::-1], max_samples=most).evidence == selection.evidence


def test_a_file_sorted_by_label_is_sampled_fairly(select):
    selection = select([{"text": f"row {row}", "label": row // 1000} for row in range(2000)], max_samples=200)
    assert (selection.evidence.rows, selection.evidence.tuning, selection.evidence.held_out) == (
        2000,
        50,
        150,
    )
    assert 55 < sum(sample.label for sample in selection.held_out) < 95


def test_the_seed_changes_the_draw_and_the_split(select):
    rows = [{"text": f"row {row}"} for row in range(100)]
    for most in (20, 100):
        first, again, other = (texts(select(rows, max_samples=most, seed=seed).tuning) for seed in (1, 1, 2))
        assert first == again and set(first) != set(other)


def test_texts_that_only_look_different_are_one_sample(select):
    rows = [{"text": "café"}, {"text": "cafe\u0301 ", "label": 1}, {"text": " café", "label": 0}]
    for ordered in (rows, rows[::-1]):
        assert [(sample.input.first, sample.label) for sample in select(ordered).held_out] == [("café", 0)]


def test_a_changed_label_changes_the_fingerprint(select):
    first, second = (select([{"text": "a", "label": label}]).evidence.fingerprint for label in (0, 1))
    assert first != second


def sides(selection):
    return [
        {text for sample in side for text in sample.input[:2]}
        for side in (selection.tuning, selection.held_out)
    ]


def test_no_text_of_a_pair_both_tunes_and_judges(select):
    rows = [{"text": f"query {n // 5}", "text_pair": f"passage {n // 10}-{n % 5}"} for n in range(200)]
    tuned, judged = sides(selection := select(rows))
    assert (len(selection.tuning), len(selection.held_out)) == (50, 150) and not tuned & judged


def test_a_query_with_more_rows_than_are_tuned_on_stays_on_one_side(select):
    selection = select([{"text": f"query {n // 50}", "text_pair": f"passage {n}"} for n in range(150)])
    tuned, judged = sides(selection)
    assert (len(selection.tuning), len(selection.held_out)) == (37, 100) and not tuned & judged
    assert selection.notes == ("Skipped rows that share a text with the tuning rows: 13.",)


def test_pairs_that_cannot_be_kept_apart_are_split_all_the_same_with_a_note(select):
    selection = select([{"text": f"review {n}", "text_pair": "It is good."} for n in range(40)])
    assert len(selection.tuning) == 10 and "some texts both tune and judge" in selection.notes[0]


@pytest.mark.parametrize("form", ["preprocessed", "coco"])
def test_the_same_pictures_are_drawn_wherever_the_data_lies(form, selected, saved, tmp_path):
    names = [f"{number}.png" for number in range(20)]
    coco = {"images": [{"id": n, "file_name": name} for n, name in enumerate(names)]}
    code = "from PIL import Image\nencode = lambda row: {'pixel_values': Image.open(row['image'])}"

    def evidence(place):
        for number, name in enumerate(names):
            Image.new("L", (8, 8), number).save(saved(f"{place}/val2017/{name}", b""))
        if form == "coco":
            data = saved(f"{place}/annotations/instances_val2017.json", json.dumps(coco))
            return selected(data, "detector", max_samples=4).evidence
        data = write_rows(tmp_path / place / "rows.jsonl", [{"image": f"val2017/{name}"} for name in names])
        return selected(
            data, "image_classifier", max_samples=4, preprocess=f"{saved('own.py', code)}:encode"
        ).evidence

    assert evidence("here") == evidence("there")


@pytest.mark.parametrize(("options", "capped"), [({}, True), ({"max_samples": 9}, False)])
def test_the_evidence_says_when_a_task_takes_no_more_rows(options, capped, selected, saved, tmp_path):
    for number in range(70):
        Image.new("L", (8, 8), number).save(saved(f"pictures/{number}.png", b""))
    assert selected(tmp_path / "pictures", "segmenter", **options).evidence.capped == capped
