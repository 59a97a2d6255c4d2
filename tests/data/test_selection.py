import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxship.data.selection import select_samples
from onnxship.settings import Settings
from onnxship.task_types import open_task
from support.steps import write_rows


@pytest.fixture(scope="module")
def select(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "rows.jsonl"

    def run(rows, resave=lambda text: text.encode(), **options):
        path.write_bytes(resave(write_rows(path, rows).read_text()))
        settings = Settings.parse({"source": tiny("classifier"), "data": path, **options})
        return select_samples(open_task(tiny("classifier"), settings), settings)

    return run


def texts(samples):
    return [sample.input.first for sample in samples]


@given(st.lists(st.text(max_size=2), min_size=1, max_size=40), st.integers(1, 30))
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


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n\r\n").encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_a_resaved_file_gives_the_same_samples(select, resave):
    rows = [{"text": "café \u2028 北京", "label": 1}, {"text": "NA"}]
    assert select(rows, resave).evidence == select(rows).evidence


def test_a_changed_label_changes_the_fingerprint(select):
    first, second = (select([{"text": "a", "label": label}]).evidence.fingerprint for label in (0, 1))
    assert first != second
