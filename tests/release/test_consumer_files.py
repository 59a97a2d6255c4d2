"""What other libraries read beside the ONNX files."""

import json

import pytest
import tokenizers
import transformers

from support import checkpoints
from support.steps import Steps, card_example


def companions(source, **options):
    exported = Steps.of(source, **options).exported
    return exported.companions_in(exported.folder)


def read(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(("options", "length"), [({}, 48), ({"max_length": 24}, 24)])
def test_every_config_cuts_texts_at_the_same_length(options, length, copy_of):
    """As in MiniLM's, each of the checkpoint's files names another length."""
    source = copy_of("sentence_encoder")
    checkpoints.edit_json(source / "tokenizer_config.json", model_max_length=64, max_length=16)
    fast = tokenizers.Tokenizer.from_file(str(source / "tokenizer.json"))
    fast.enable_truncation(16)
    fast.enable_padding(length=16)
    fast.save(str(source / "tokenizer.json"))

    folder, texts = companions(source, **options), ["the " * 99, "the"]

    batch = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(texts)
    assert [len(row.ids) for row in batch] == [length, length]
    assert (
        len(transformers.AutoTokenizer.from_pretrained(folder)(texts[0], truncation=True).input_ids) == length
    )
    assert read(folder / "tokenizer_config.json")["max_length"] == length
    assert read(folder / "sentence_bert_config.json")["max_seq_length"] == length


def test_the_chat_template_and_the_special_tokens_are_where_older_readers_look(tiny):
    folder = companions(tiny("windowed_writer"))
    assert read(folder / "tokenizer_config.json")["chat_template"] == "{{ messages[0].content }}"
    assert read(folder / "special_tokens_map.json")["pad_token"] == "[PAD]"


def test_renamed_files_are_named_to_the_library_that_can_be_told(tiny, tmp_path):
    release = Steps.of(tiny("sentence_encoder"), name="mini", variants="fp32", out=tmp_path / "out").release()
    assert '"file_name": "onnx/mini.onnx"' in card_example(release.folder, "SentenceTransformer(")
    assert any(note.startswith("Text Embeddings Inference finds only") for note in release.manifest.notes)
