"""The card's examples for other libraries. The gate runs that for transformers.js, here for every task."""

import json
import string
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import transformers as hf

from onnxship.core.model_files import read_json
from onnxship.pipelines.readers.text import TOO_LONG
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.runtimes.targets import web
from onnxship.verify.vectors import read_vectors
from support import checkpoints, model_types
from support.consumers import run
from support.steps import Steps, card_example, run_card_example

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class OnlyTheLibrary(web.Browser):
    """The other browser tests cover the graphs' own gate, which takes most of the time."""

    def describe(self):
        return super().describe().model_copy(update={"version": "with the graphs outside the browser"})

    def open(self, path, *, brief=False):
        return OnnxRuntime(1).open(path)


@pytest.fixture
def ship(tmp_path, monkeypatch):
    runners = [OnlyTheLibrary("wasm", 4, 1), OnlyTheLibrary("wasm", 3, 1), OnnxRuntime(1)]
    monkeypatch.setattr(web.Web, "runners", lambda *_: runners)
    monkeypatch.setattr("onnxship.verify.step.try_oldest_runtimes", lambda *_: None)

    def release(source, timings=None, **options):
        options = {"variants": "fp32", "max_samples": 4, "out": tmp_path / "out"} | options
        release = Steps.of(source, target="web", **options).release(**timings or {})
        print(*(it.model_dump(exclude={"example"}) for it in release.manifest.consumers), sep="\n")
        return release

    return release


def card_of(release):
    return (release.folder / "README.md").read_text().replace("\\", "")


def raw_vectors(release):
    return read_vectors((release.folder / "test_vectors.json").read_bytes()).from_raw_input.vectors


@pytest.mark.parametrize(
    "kind",
    [
        *("reranker", "tagger", "mask_filler", "answerer", "entailer"),
        *("windowed_writer", "translator", "audio_classifier", "transcriber"),
    ],
)
def test_transformers_js_is_right_on_ordinary_texts_and_recordings(kind, tiny, ship):
    release = ship(tiny(kind))
    awkward = {vector.what for vector in raw_vectors(release) if vector.awkward}
    for found in release.manifest.consumers:
        assert found.is_usable and awkward.issuperset(found.differs_on)
    assert len(release.manifest.consumers) == 2 and "```js" in card_of(release)


@pytest.mark.parametrize(
    "kind", ["image_classifier", "image_encoder", "clip", "detector", "segmenter", "reader"]
)
def test_transformers_js_is_right_on_pictures_but_for_its_resizing(kind, tiny, ship):
    assert ship(tiny(kind)).manifest.consumers[0].is_usable


@pytest.mark.parametrize("kind", ["depth_estimator", "upscaler", "describer"])
def test_transformers_js_is_not_offered_where_it_interpolates_pads_or_tiles_otherwise(kind, tiny, ship):
    release = ship(tiny(kind))
    assert release.manifest.consumers[0].outcome == "failed" and "```js" not in card_of(release)


@pytest.mark.parametrize("kind", ["classifier", "prompted_encoder"])
def test_the_cards_own_text_gives_the_first_test_vectors_answer(kind, tiny, ship, transformers_js_at):
    release = ship(tiny(kind), name="renamed")
    logged = transformers_js_at(4).run_card(release.folder, card_example(release.folder, "await"))
    expected = raw_vectors(release)[0].expected
    if kind == "classifier":  # The pipeline drops the closing token of a text that it cuts.
        assert f"answered otherwise than transformers.pipeline on {TOO_LONG}" in card_of(release)
        assert logged == [it | {"score": pytest.approx(it["score"], abs=1e-4)} for it in expected]
    else:
        assert [it.outcome for it in release.manifest.consumers] == ["passed", "passed"]
        np.testing.assert_allclose(logged, expected["sentence_embedding"]["values"], atol=1e-4)


def test_a_mixed_set_is_run_before_the_card_names_it(tiny, ship, monkeypatch):
    monkeypatch.setattr("onnxship.gate.verdict.LEAST_INPUTS", 2)
    release = ship(tiny("translator"), {"encoder_model_int8": 1}, variants="fp32,int8", max_samples=16)
    assert web.offered(release.manifest).files == release.manifest.recommended_files
    assert '{"encoder_model": "q8", "decoder_model_merged": "fp32"}' in card_of(release)


def test_a_model_that_transformers_js_does_not_know_ships_without_it(tmp_path, ship):
    model_types.build("megatron-bert", source := tmp_path / "model")
    release = ship(source)
    assert {it.outcome for it in release.manifest.consumers} == {"does not load"}
    assert release.recommended.exists() and "```js" not in card_of(release)


def test_a_processor_that_transformers_js_reads_otherwise_is_not_offered(tiny, ship, monkeypatch):
    """Only transformers.js knows this name for swapping red and blue."""

    def add_companions(_, folder):
        checkpoints.edit_json(folder / "preprocessor_config.json", do_flip_channel_order=True)

    monkeypatch.setattr(web.Web, "add_companions", add_companions)
    release = ship(tiny("image_classifier"), seed=1)
    assert {it.outcome for it in release.manifest.consumers} == {"failed"} and "```js" not in card_of(release)


def test_sam_runs_as_one_file(tmp_path, ship):
    model_types.build("sam", source := tmp_path / "model")
    assert ship(source).manifest.consumers[0].is_usable


def polyglot(folder, **rules):
    """A Whisper that writes only letters, and never hears English."""
    names = ["endoftext", "startoftranscript", "en", "de", "fr", "translate", "transcribe", "notimestamps"]
    tokens = ["Ġ", *string.ascii_lowercase, *(f"<|{name}|>" for name in names)]
    ids = {token: index for index, token in enumerate(tokens)}
    end, start, en, de, fr, translate, transcribe, plain = range(27, len(tokens))
    special = {"decoder_start_token_id": start, "bos_token_id": end, "eos_token_id": end, "pad_token_id": end}
    sizes = checkpoints.SEQ2SEQ | checkpoints.ONE_SECOND | special | {"vocab_size": len(tokens)}
    config = hf.WhisperConfig(**sizes, tie_word_embeddings=False, begin_suppress_tokens=None)
    model = checkpoints.lively(hf.WhisperForConditionalGeneration(config), 0.4)
    with torch.no_grad():
        scores = model.proj_out.weight
        scores[end:] *= 0.01
        scores[en], scores[fr] = 0, -scores[de]
    model.generation_config = hf.GenerationConfig(
        is_multilingual=True,
        lang_to_id={"<|en|>": en, "<|de|>": de, "<|fr|>": fr},
        task_to_id={"transcribe": transcribe, "translate": translate},
        no_timestamps_token_id=plain,
        **special,
    )
    model.save_pretrained(folder)
    forced = [[place, ids[f"<|{name}|>"]] for place, name in enumerate(rules.values(), 1)]
    checkpoints.edit_json(
        folder / "generation_config.json", **{"forced_decoder_ids": forced} if rules else {}
    )
    words = hf.WhisperTokenizer(vocab=ids, merges=[], extra_special_tokens=tokens[start:])
    hf.WhisperProcessor(hf.WhisperFeatureExtractor(16, chunk_length=1), words).save_pretrained(folder)
    return folder


def test_whisper_is_asked_which_language_it_hears(tmp_path, ship):
    release = ship(polyglot(tmp_path / "model"))
    found, vectors = release.manifest.consumers, raw_vectors(release)
    assert [it.is_usable for it in found] == [True, True] and "languageOf" in card_of(release)

    pipeline_alone = found[0].example.model_copy(update={"script": None})
    (reply,) = web.browsers(1)[0].consumer.ask(release.folder, pipeline_alone, vectors[:1])
    assert not (reply.difference.same or reply.failure)


def test_whispers_fixed_language_and_task_are_named_for_transformers_js(tmp_path, ship):
    release = ship(polyglot(tmp_path / "model", language="fr", task="translate"))
    rules = read_json(release.folder / "generation_config.json")
    assert (rules["language"], rules["task"]) == ("fr", "translate")
    assert [(it.is_usable, it.example.script) for it in release.manifest.consumers] == [(True, None)] * 2


def test_a_cross_encoder_scores_the_pair(copy_of, optimum, tmp_path):
    modules = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    ((source := copy_of("reranker")) / "modules.json").write_text(json.dumps(modules))
    folder = Steps.of(source, variants="fp32", max_samples=4, out=tmp_path / "out").release().folder

    printed = run(optimum / "python", "-c", card_example(folder, "CrossEncoder("), cwd=folder)

    logit = run_card_example(folder)["outputs"]["logits"].item()
    assert float(printed.splitlines()[-1].strip("[]")) == pytest.approx(1 / (1 + np.exp(-logit)), abs=1e-4)
