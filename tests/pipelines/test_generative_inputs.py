"""Checkpoints and rows of models that generate, as far as they need no export."""

import json

import numpy as np
import pytest
import transformers

from onnxship.core.errors import BadInput
from onnxship.export.generation.batches import GeneratedBatches
from onnxship.export.generation.loaded import GeneratingModel
from onnxship.pipelines.selection import select_samples
from support import checkpoints
from support.steps import Steps, task_of, write_rows

LANGUAGES = {
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": 10, "<|de|>": 11},
    "task_to_id": {"transcribe": 12, "translate": 13},
    "no_timestamps_token_id": 14,
    "_from_model_config": False,
}


@pytest.mark.parametrize(
    ("fixed", "prompt"),
    [
        ({}, [2, 10, 12, 14]),
        ({"language": "German"}, [2, 11, 12, 14]),
        ({"language": "<|de|>", "task": "translate"}, [2, 11, 13, 14]),
        ({"forced_decoder_ids": [[1, 11], [2, 13]]}, [2, 11, 13, 14]),
        ({"forced_decoder_ids": [[1, None], [2, 12]]}, [2, 10, 12, 14]),
    ],
)
def test_whisper_is_told_the_language_that_a_fine_tune_fixes_or_else_the_one_heard(fixed, prompt, copy_of):
    checkpoints.edit_json((folder := copy_of("listener")) / "generation_config.json", **LANGUAGES | fixed)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)

    def hears_english(tokens, mask, keep):
        return np.eye(20)[[[10]]]

    assert task_of(folder).head.prompt(model, lambda: hears_english, 1).tolist() == [prompt]


@pytest.mark.parametrize("written", [list, json.dumps], ids=["a list", "a table's cell"])
def test_chats_go_through_the_template(written, copy_of, tmp_path):
    folder = copy_of("windowed_writer")
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }} [SEP] {% endfor %}")
    chat = [{"role": "user", "content": "the train"}, {"role": "assistant", "content": "dull"}]
    task = task_of(folder, data=write_rows(tmp_path / "rows.jsonl", [{"messages": written(chat)}]))

    encoded, _ = task.encode_row(select_samples(task).held_out[0])

    assert task.reader.processor.decode(encoded.tensors["input_ids"][0]) == "the train [SEP] dull [SEP]"


def test_chats_that_look_the_same_are_one_row(tiny, tmp_path):
    spellings = [{"content": "caf\u00e9 noir"}, {"content": "cafe\u0301\u00a0noir", "remarks": "checked"}]
    rows = write_rows(
        tmp_path / "rows.jsonl", [{"messages": [{"role": "user"} | said]} for said in spellings]
    )
    task = task_of(tiny("windowed_writer"), data=rows)
    (sample,) = select_samples(task).held_out
    assert json.loads(sample.input.second) == [{"role": "user", "content": "caf\u00e9 noir"}]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("hello", "must be a list such as"),
        ([{"role": "user", "content": "a"}], "chat template .* cannot write"),
    ],
)
def test_chats_that_cannot_be_written(messages, cause, copy_of, tmp_path):
    ((folder := copy_of("windowed_writer")) / "chat_template.jinja").unlink()
    with pytest.raises(BadInput, match=cause):
        Steps.of(folder, data=write_rows(tmp_path / "rows.jsonl", [{"messages": messages}])).exported  # noqa: B018


def test_a_row_of_one_token_is_continued_and_counts(tiny, tmp_path):
    rows = [{"messages": [{"role": "user", "content": "train"}]}]
    task = task_of(tiny("windowed_writer"), data=write_rows(tmp_path / "rows.jsonl", rows))
    loaded = GeneratingModel(task, selection := select_samples(task))
    (row,) = (b for b in GeneratedBatches(loaded, selection) if b.group == "held-out")
    assert row.answer["log_probs"].shape[1] > 1


def test_a_generation_config_is_written_if_the_checkpoint_has_none(copy_of, tmp_path):
    ((folder := copy_of("windowed_writer")) / "generation_config.json").unlink()
    GeneratingModel(task := task_of(folder))
    task.save_files(tmp_path)
    assert json.loads((tmp_path / "generation_config.json").read_text())["eos_token_id"] == 3


def test_a_decoder_is_not_shipped_as_an_encoder_decoder(tiny):
    decoder = transformers.AutoModelForCausalLM.from_pretrained(tiny("windowed_writer"))
    with pytest.raises(BadInput, match=r"is no encoder-decoder.*--task text-generation"):
        task_of(tiny("translator")).inspect(decoder)


def test_a_cache_of_the_models_own_kind_is_refused(tmp_path):
    sizes = {"vocab_size": len(checkpoints.VOCABULARY), "hidden_size": 16, "num_hidden_layers": 2}
    transformers.RwkvForCausalLM(transformers.RwkvConfig(**sizes)).save_pretrained(tmp_path)
    checkpoints.tokenizer().save_pretrained(tmp_path)
    with pytest.raises(BadInput, match="cache of RwkvForCausalLM is neither keys and values"):
        Steps.of(tmp_path).exported  # noqa: B018


def test_a_static_target_is_refused(tiny):
    with pytest.raises(BadInput, match="cache grows"):
        Steps.of(tiny("windowed_writer"), target="android").checkpoint  # noqa: B018
