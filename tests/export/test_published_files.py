"""Of a training folder, a release has what the model needs: no other file, and no local path."""

import json
import pickle
import shutil
import sys

import onnx
import pytest
import sentencepiece
import transformers

from onnxship.core.manifest import Runtime, RuntimeVerdict
from onnxship.data import builtin
from onnxship.export.companions import cleaned, copy_companions
from support import checkpoints
from support.steps import Steps, contents, load_predict, run_card_example, write_rows

SECRET = b"customer-4711"
TOKEN = "hf_" + "a1" * 17
DECOYS = (
    *("xgb.model", "tokenizer.model", "word2vec.model", "notes.spm", "old.tiktoken", "train.py"),
    *("dict.txt", "vocab.json", "merges.txt", "normalizer.json", "alphabet.json", "chat_template.json.bak"),
    *("LICENSE_PLATES.csv", "NOTICES.xlsx", "sentence_pairs_config.json", "language_model/5gram.arpa"),
    *("2024_run/config.json", "2024_run/model.safetensors", "1_Pooling/rows.json"),
)


def scatter(folder, names=DECOYS):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(pickle.dumps(SECRET))


def companions(source, **options):
    exported = Steps.of(source, **options).exported
    return exported.companions_in(exported.folder)


def assert_nothing_leaks(folder, *places):
    for name, content in contents(folder).items():
        for private in (SECRET, TOKEN.encode(), *(str(place).encode() for place in places)):
            assert private not in content, (name, private)


def test_a_training_folder_full_of_decoys(copy_of, store, tmp_path):
    scatter(folder := copy_of("sentence_encoder"))
    (folder / "LICENSE.md").write_text("MIT")
    arguments = {
        "train_files": [str(folder / "a.csv"), "data/customer-4711.csv"],
        "run": {"steps": [{"resume": str(folder)}], "command": f"train.py --out={folder} --lr 3"},
        "hashes": {str(folder / "a.csv"): "0f"},
        "token": TOKEN,
    }
    (folder / "generation_config.json").write_text("{}")
    (folder / "config_sentence_transformers.json").write_text("{}")
    for name in ("", "tokenizer_", "generation_", "1_Pooling/", "2_Dense/"):
        checkpoints.edit_json(folder / f"{name}config.json", **arguments)
    checkpoints.edit_json(folder / "config_sentence_transformers.json", **arguments)
    data = write_rows(folder / "rows.jsonl", [{"text": text} for text in builtin.sentences()[:8]])

    release = Steps.of(folder, data=data, variants="fp32", out=tmp_path / "out").release()

    assert_nothing_leaks(release.folder, tmp_path, store, sys.prefix)
    assert not set(DECOYS) & set(release.manifest.files) and "LICENSE.md" in release.manifest.files
    assert run_card_example(release.folder)["outputs"]["sentence_embedding"].shape == (1, 16)


def test_without_a_tokenizer_no_vocabulary_is_copied(copy_of, tmp_path):
    scatter(folder := copy_of("image_classifier"), ["xgb.model", "vocab.txt", "dict.txt"])
    copy_companions(Steps.of(folder).checkpoint, tmp_path / "out", trust_remote_code=False)
    assert set(contents(tmp_path / "out")) == {"config.json", "preprocessor_config.json"}


def test_an_onnx_file_as_the_source_leaks_neither_its_metadata_nor_the_scripts_beside_it(tiny, tmp_path):
    shutil.copytree(tiny("classifier"), folder := tmp_path / "model", ignore=lambda *_: ["model.safetensors"])
    graph = onnx.load(Steps.of(tiny("classifier")).optimized.plain("model"))
    onnx.helper.set_model_props(graph, {"checkpoint": str(folder), "team": "search"})
    graph.doc_string = graph.graph.node[0].doc_string = str(folder)
    onnx.save(graph, folder / "model.onnx")
    scatter(folder, ["train.py", "xgb.model"])

    options = {"trust_remote_code": True, "variants": "fp32", "out": tmp_path / "out"}
    release = Steps.of(folder / "model.onnx", **options).release()

    assert_nothing_leaks(release.folder, tmp_path)
    assert release.manifest.metadata["team"] == "search"


@pytest.mark.parametrize("with_json", [False, True])
def test_the_tokenizers_own_model_ships_without_the_path_of_its_texts(with_json, copy_of):
    for path in (folder := copy_of("translator")).glob("tokenizer*"):
        path.unlink()
    (texts := folder / "texts.txt").write_text("\n".join(builtin.sentences()), encoding="utf-8")
    sentencepiece.SentencePieceTrainer.train(
        input=texts, model_prefix=folder / "spiece", vocab_size=150, minloglevel=2, pad_id=3
    )
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder, extra_ids=0)
    tokenizer.save_pretrained(folder)
    if not with_json:
        (folder / "tokenizer.json").unlink()
    scatter(folder, ["xgb.model"])

    shipped = companions(folder, part="embeddings")

    assert_nothing_leaks(shipped, folder)
    own, copy = (sentencepiece.SentencePieceProcessor(str(it / "spiece.model")) for it in (folder, shipped))
    assert own.encode(builtin.sentences()) == copy.encode(builtin.sentences())


def test_what_only_looks_like_a_path_stays():
    config = {
        "id2label": {"0": "/m/09x0r", "1": "/Arts & Entertainment/Music"},
        "label2id": {"/m/09x0r": 0},
        "word_delimiter_token": "/",
        "additional_special_tokens": ["/think/", "</s>"],
        "chat_template": "{{ '/no_think/' }}",
        "prompts": {"query": "/query/ "},
        "auto_map": {"AutoModel": "acme/code--modeling.Model"},
        "pretrained_cfg": {"url": "https://example.org/a/b.pth", "hf_hub_id": "timm/resnet18"},
        "vocab_file": "vocab.txt",
        "note": "and/or 1/2/3",
    }
    assert cleaned(config) == config


@pytest.mark.parametrize(
    "path", ["/content", "~/runs/a", "../runs", "C:\\runs\\a", "D:/runs", "/my models/a"]
)
def test_a_path_goes_under_any_key(path):
    assert cleaned({"a": [{"b": path, "c": 1}, path], "labels": path}) == {"a": [{"c": 1}]}


def test_a_list_of_labels_keeps_its_places_and_loses_only_what_is_surely_private():
    own = {
        "classes": ["O", "/person"],
        "label_map": {"/m/09x0r": 0},
        "system_prompt": "/no_think",
        "profile": "a/b",
    }
    private = {
        "train_labels": ["/scratch1/l.csv"],
        "labels": {"train": "/home/a"},
        "api_tokens": ["hf_" + "a" * 34],
    }
    assert cleaned(own | private) == own | {"train_labels": [], "labels": {}, "api_tokens": []}


def test_a_ctc_models_language_model_ships_and_the_card_decodes_with_it(copy_of, hub, tmp_path):
    (folder := copy_of("transcriber")).joinpath("language_model").mkdir()
    own = {
        "alphabet.json": json.dumps({"labels": checkpoints.LETTERS, "is_bpe": False}),
        "language_model/attrs.json": json.dumps({"alpha": 0.5, "beta": 1.5}),
        "language_model/unigrams.txt": "THE\n",
        "language_model/5gram.bin": "mmap lm",
    }
    for name, text in own.items():
        (folder / name).write_text(text)
    scatter(folder, ["language_model/corpus.txt"])
    hub.seed("acme/ears", folder)

    for source, out in ((folder, "local"), ("acme/ears", "remote")):
        release = Steps.of(source, variants="fp32", out=tmp_path / out).release()
        assert {name: (release.folder / name).read_text() for name in own} == own
        assert_nothing_leaks(release.folder)
    assert {"pyctcdecode", "kenlm"} <= set((release.folder / "requirements.txt").read_text().split())
    model = load_predict(release.folder).Model(release.folder)
    assert model(builtin.clips()[0], language_model=False)["text"]
    with pytest.raises(ValueError, match=r"n-gram model.*requirements\.txt"):
        model(builtin.clips()[0])


def test_a_librarys_error_is_published_without_its_paths(tiny, store, tmp_path):
    steps = Steps.of(tiny("classifier"), variants="fp32", out=tmp_path / "out")
    error = f"'{sys.executable}' cannot open {store}/runtimes/a.so"
    steps.verified.runtimes.append(Runtime(runner="other", name="Other", missing=error, required=False))
    for verdict in steps.verified.verdicts:
        verdict.runtimes["other"] = RuntimeVerdict(outcome="not run", reason=error)

    release = steps.release()

    assert_nothing_leaks(release.folder, store, sys.prefix)
    assert release.manifest.runtimes[-1].missing.endswith("cannot open a.so")
