import pytest
import yaml

from onnxship.hub.readme import BEGIN, END, compose_readme, merge_readme

OLD = compose_readme({"license": "mit", "base_model": "acme/one", "tags": ["onnx", "int8"]}, "Old card")
NEW = compose_readme({"license": "apache-2.0", "tags": ["onnx", "fp16"]}, r"New card \1")
NEW_BLOCK = NEW[NEW.index(BEGIN) :].rstrip()


def front_matter(readme):
    return yaml.safe_load(readme.split("---\n")[1])


@pytest.mark.parametrize("existing", [None, "", " \n", "---\n---\n", "---\ntags: [onnx]\n---\n", OLD, NEW])
def test_with_nothing_of_the_users_the_card_is_returned_as_it_is(existing):
    assert merge_readme(existing, NEW) == NEW


def test_a_block_without_a_record_is_replaced_and_its_front_matter_counts_as_the_users():
    def card(licence, text):
        return f"---\nlicense:   {licence}\n---\n{BEGIN}\n{text}\n{END}\n"

    assert merge_readme(card("mit", "Old"), card("mit", "New")) == card("mit", "New")
    assert merge_readme(card("mit", "Old"), card("other", "New")) == card("mit", "New")


def test_the_block_is_appended_to_a_hand_written_readme():
    merged = merge_readme("# Ours\n\nBy hand.", NEW)
    assert merged.endswith(f"---\n# Ours\n\nBy hand.\n\n{NEW_BLOCK}\n")
    assert front_matter(merged) == front_matter(NEW)


def test_the_block_is_replaced_where_it_stands():
    existing = OLD.replace(BEGIN, f"Above.\n{BEGIN}") + "Below.\n"
    assert merge_readme(existing, NEW).endswith(f"---\n\nAbove.\n{NEW_BLOCK}\nBelow.\n")


@pytest.mark.parametrize("tags", ["[speech]", "speech", "[speech, onnx]"])
def test_the_users_values_win_and_tags_are_united(tags):
    merged = merge_readme(f"---\nlicense: other\ndatasets: [sst2]\ntags: {tags}\n---\n", NEW)
    assert front_matter(merged) == {
        "license": "other",
        "datasets": ["sst2"],
        "tags": ["speech", "onnx", "fp16"],
    }


def test_values_from_an_earlier_release_give_way_and_edited_ones_do_not():
    edited = OLD.replace("- int8\n", "- int8\n- speech\n")
    assert front_matter(merge_readme(edited, NEW)) == {
        "license": "apache-2.0",
        "tags": ["onnx", "speech", "fp16"],
    }
    relicensed = OLD.replace("license: mit", "license: other")
    assert front_matter(merge_readme(merge_readme(relicensed, NEW), OLD))["license"] == "other"


def test_the_users_keys_stay_as_typed():
    typed = "# Agreed with legal\nlanguage: no  # Norwegian\nversion: 1.10\nwidget:\n- text: 'Hei: du'\n"
    assert merge_readme(f"---\n{typed}---\n", NEW).startswith(f"---\n{typed}license: apache-2.0\n")


def test_a_value_cannot_close_the_comment_that_records_it():
    readme = compose_readme({"license_name": "a --> b"}, "Card")
    assert readme[readme.index(BEGIN) :].count("-->") == 3
    assert merge_readme(readme, NEW) == NEW


@pytest.mark.parametrize(
    "existing",
    [
        "MINE",
        "---\nlicense: MINE\n---",
        "\ufeff---\r\nlicense: other\r\n---\r\nMINE\r\n",
        "---\n{license: MINE, tags: [a]}\n---\n",
        "---\nlicense: &x MINE\nlicense_name: *x\n---\n",
        "---\nMINE, between two rules\n---\n",
        "---\nlicense: [MINE\n---\n",
        "Title\n---\nMINE\n---\n",
        f"{BEGIN}\nMINE, after the end marker was deleted\n",
        f"MINE, after the first marker was deleted\n{END}\n",
        f"{END}\nMINE\n{BEGIN}\n",
        f"{OLD}MINE\n",
    ],
)
def test_merging_again_changes_nothing_and_loses_nothing(existing):
    merged = merge_readme(existing, NEW)
    assert merge_readme(merged, NEW) == merged
    assert "MINE" in merged
    assert merged.count(NEW_BLOCK) == 1
    assert "fp16" in front_matter(merged)["tags"]
