"""What the Hub reads in a card's front matter, and that the user's words stay text in it."""

import html
import re

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from onnxship.core.markdown import as_code, as_text
from onnxship.hub.readme import END, read_front_matter
from support.steps import Steps, run_card_example

MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
MARKUP = f"`<img src=x> [a](//b) *c* | {END}"
PIECES = st.sampled_from([*"\\`*_<>|~[]()!#&;-:1a ", "&amp;", "<b>", "[1]", "\n"])


def card_of(source, out, **options):
    release = Steps.of(source, out=out, variants="fp32", **options).release()
    return (release.folder / "README.md").read_text()


@given(st.lists(PIECES, min_size=1).map("".join).filter(str.strip), st.sampled_from([as_text, as_code]))
def test_any_text_is_shown_as_it_is_in_a_tables_cell(text, escape):
    (cell,) = re.findall("<td>(.*)</td>", MARKDOWN.render(f"| a |\n| - |\n| {escape(text)} |"))
    shown = re.sub("^<code>|</code>$", "", cell)
    assert "<" not in shown and html.unescape(shown).split() == text.split()


def test_markup_in_a_models_name_and_licence_stays_text(copy_of, tmp_path):
    source = copy_of("classifier").rename(tmp_path / MARKUP.replace("//", ""))
    (source / "README.md").write_text(f"---\nlicense: '{MARKUP}'\n---\n")

    card = card_of(source, tmp_path / "out").split("-->\n\n", 1)[1]

    page = MARKDOWN.render(card)
    assert card.count(END) == 1 and not re.search("<img|<a |<em>", page)
    assert html.unescape(page).count(source.name) == 2 and MARKUP in html.unescape(page)


def test_a_licence_of_other_keeps_its_name_and_its_link(hub, copy_of, tmp_path):
    source = copy_of("classifier")
    (source / "README.md").write_text(
        "---\nlicense: other\nlicense_name: lab-1.0\nlicense_link: TERMS.md\n---\n"
    )
    commit = hub.seed("lab/tiny", source, private=False).head.sha

    metadata = read_front_matter(card_of("lab/tiny", tmp_path / "out"))

    assert (metadata["license"], metadata["license_name"]) == ("other", "lab-1.0")
    assert metadata["license_link"] == f"https://huggingface.co/lab/tiny/blob/{commit}/TERMS.md"


@pytest.mark.parametrize(
    ("kind", "target", "library"),
    [
        ("classifier", "server", "onnx"),
        ("classifier", "web", "onnx"),
        ("sentence_encoder", "server", "sentence-transformers"),
    ],
)
def test_the_card_names_the_library_that_loads_the_release(kind, target, library, tiny, tmp_path, offline):
    """Offline, transformers.js has not been seen to load it."""
    assert read_front_matter(card_of(tiny(kind), tmp_path / "out", target=target))["library_name"] == library


def test_a_rerankers_example_scores_a_pair(tiny, tmp_path):
    card = run_card_example(Steps.of(tiny("reranker"), out=tmp_path / "out").release(fp32=1).folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny("reranker"))
    pair = transformers.AutoTokenizer.from_pretrained(tiny("reranker"))(**card["given"], return_tensors="pt")
    assert card["answer"][0]["score"] == pytest.approx(model(**pair).logits.sigmoid().item(), abs=1e-4)
