"""Each mistake is reported with its cause, before anything is exported."""

import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from onnxship.core.errors import BadInput
from onnxship.publish.preflight import preflight
from onnxship.settings import Settings
from support import checkpoints
from support.steps import Steps, contents, write_rows


@pytest.fixture
def refusal(tmp_path):
    def run(source, **options):
        with pytest.raises(BadInput) as refused:
            preflight(Settings.parse({"source": source, "out": tmp_path / "out", **options}))
        return str(refused.value)

    return run


def edit_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    change(weights)
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"varients": "int8"}, "no option 'varients'. Did you mean 'variants'?"),
        ({"variants": "fp32,int9"}, "name one or more of fp32"),
        ({"task": "text-clasification"}, "Did you mean 'text-classification'?"),
        ({"budget": ["agreement"]}, "NAME=VALUE"),
        ({"budget": ["agreement=high"]}, "'high' is not a number"),
        ({"budget": {"agreement": 98}}, "not between 0 and 1"),
        ({"budget": {"word_error": 0.1}}, "no budget called 'word_error'"),
        ({"opset": 9}, "greater than or equal to 14"),
        ({"max_length": 65}, "beyond the model's 64 positions"),
        ({"name": "../model"}, "file stem"),
        ({"push": "no-namespace"}, "namespace/name"),
        ({"revision": "main"}, "applies to Hub models"),
        ({"data": "nowhere.jsonl"}, "nowhere.jsonl does not exist"),
        ({"data": "~dev.jsonl"}, "~dev.jsonl does not exist"),
        ({"base": "/" + "long" * 99}, "check the path and its permissions"),
    ],
)
def test_a_bad_option(options, cause, refusal, tiny):
    assert cause in refusal(tiny("classifier"), **options)


def test_a_missing_folder_or_repo(refusal, hub):
    assert "There is no folder" in refusal("./no/such/model")
    assert "neither a local folder nor a readable Hub model" in refusal("acme/absent")


@pytest.mark.parametrize(
    ("kind", "removed", "cause"),
    [
        ("classifier", ["config.json"], "has no config.json"),
        ("classifier", ["model.safetensors"], "has no model.safetensors"),
        ("classifier", ["tokenizer.json", "tokenizer_config.json"], "no tokenizer vocabulary"),
        ("classifier", ["tokenizer.json"], "no tokenizer vocabulary"),
        ("transcriber", ["vocab.json"], "has no vocab.json"),
        ("image_classifier", ["preprocessor_config.json"], "has no preprocessor_config.json"),
    ],
)
def test_missing_files(kind, removed, cause, refusal, copy_of):
    folder = copy_of(kind)
    for name in removed:
        (folder / name).unlink()
    assert cause in refusal(folder)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin", "config.json"])
def test_a_file_that_is_cut_off(name, refusal, copy_of):
    folder = copy_of("classifier")
    if name.endswith(".bin"):
        torch.save(load_file(folder / "model.safetensors"), folder / name)
        (folder / "model.safetensors").unlink()
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    assert f"{name} is " in refusal(folder)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_one_nan_in_a_row_that_no_sample_uses(dtype, refusal, copy_of):
    table = "bert.embeddings.word_embeddings.weight"

    def spoil(weights):
        weights[table] = weights[table].to(dtype)
        weights[table][4, 0] = float("nan")

    edit_weights(folder := copy_of("classifier"), spoil)
    assert f"NaN or infinite values in {table}" in refusal(folder)


def test_a_head_that_would_be_random(refusal, tiny):
    message = refusal(tiny("encoder"), task="text-classification")
    assert "classifier.weight" in message and "would be random" in message


def test_a_missing_layer_and_a_head_of_another_size(copy_of):
    folder = copy_of("classifier")
    edit_weights(folder, lambda weights: weights.pop("bert.pooler.dense.bias"))
    checkpoints.edit_json(folder / "config.json", id2label=dict(enumerate("abc")))
    with pytest.raises(BadInput, match=r"bert\.pooler\.dense\.bias, classifier\.weight, classifier\.bias"):
        Steps.of(folder).exported  # noqa: B018


def test_a_nan_that_reaches_no_output_is_harmless(copy_of):
    folder = copy_of("transcriber")
    edit_weights(folder, lambda weights: weights["wav2vec2.masked_spec_embed"].fill_(float("nan")))
    assert Steps.of(folder).checkpoint.task == "automatic-speech-recognition"


def test_more_tokens_than_table_rows(copy_of):
    folder, tokenizer = copy_of("classifier"), checkpoints.tokenizer()
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(folder)
    with pytest.raises(BadInput, match="354 tokens, but the model's embedding table has 353 rows"):
        Steps.of(folder).exported  # noqa: B018


def test_remote_code_is_not_run_unasked(refusal, tmp_path):
    checkpoints.with_own_code(tmp_path / "model", "pass")
    assert "--trust-remote-code" in refusal(tmp_path / "model")


def test_an_architecture_for_no_task_of_ours(refusal, copy_of):
    checkpoints.edit_json(
        (folder := copy_of("classifier")) / "config.json", architectures=["BertForNextSentencePrediction"]
    )
    assert "BertForNextSentencePrediction" in refusal(folder)


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("classifier", "\n\n", "has no rows"),
        ("classifier", '{"text": "a"}\n{"sentence": "b"}', "Line 2 of"),
        ("classifier", '{"body": "b"}', "has no 'text'. Its columns are: body"),
        ("classifier", '{"text": 7}', "'text' is 7"),
        ("classifier", "text,label\n", "not valid JSON"),
        ("classifier", "[7]", "not a JSON object"),
        ("tagger", '{"tokens": ["a", "b"], "tags": ["O"]}', "one tag for each of the 2 tokens"),
        ("answerer", '{"question": "a"}', "has no 'context'"),
        ("transcriber", '{"audio": "gone.wav"}', "gone.wav, which does not exist"),
        ("transcriber", '{"audio": "rows.jsonl"}', "cannot be read"),
        ("image_classifier", '{"image": "rows.jsonl"}', "cannot be read"),
    ],
)
def test_bad_data(kind, content, cause, refusal, tiny, tmp_path):
    (tmp_path / "rows.jsonl").write_text(content)
    assert cause in refusal(tiny(kind), data=tmp_path / "rows.jsonl")


@pytest.mark.parametrize("arguments", [["--data", "empty.jsonl"], ["--out", "."], ["--colour"]])
def test_the_command_exits_with_2_and_one_message(arguments, tiny, tmp_path):
    write_rows(tmp_path / "empty.jsonl", [])
    before = contents(tmp_path)
    command = [sys.executable, "-m", "onnxship", "run", tiny("classifier"), "--json", *arguments]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert done.returncode == 2
    assert done.stderr.count("Error:") == 1 and "Traceback" not in done.stderr
    assert json.loads(done.stdout)["error"] in done.stderr
    assert contents(tmp_path) == before
