import json

import onnx
import pytest
import torch
import transformers

from onnxship.compare import comparison
from onnxship.core.errors import BadInput
from onnxship.core.graph_files import append_metadata, read_foreign, save_graph, variant_of
from onnxship.core.manifest import ONLY_LAST_LOGITS, Timing
from onnxship.optimize.exact import load_with
from onnxship.settings import Settings
from support.foreign import export_text_model, quantized
from support.nights import onnxship
from support.steps import Steps, write_rows


@pytest.fixture
def compare(monkeypatch):
    """Without the benchmark, which the test of the command has."""
    timing = Timing(p50_ms=1, p95_ms=1, samples_per_second=1, runs=1, load_ms=1, peak_memory_bytes=1)
    monkeypatch.setattr(
        "onnxship.benchmark.timing.time_in_turns", lambda names, *_: dict.fromkeys(names, timing)
    )

    def run(source, *files, **options):
        return comparison.compare(Settings.parse({"source": source, **options}), list(files)).verdicts[1:]

    return run


@pytest.fixture(scope="module")
def unpooled(tiny, tmp_path_factory):
    """As most published embedders are: without the pooling, and under another output name."""
    model = transformers.AutoModel.from_pretrained(tiny("sentence_encoder"))
    return export_text_model(model, tmp_path_factory.mktemp("theirs") / "model.onnx", "tokens", torch.int32)


def test_the_command_tells_a_sound_file_from_one_of_other_weights(tiny, unpooled, tmp_path):
    model = transformers.AutoModel.from_pretrained(tiny("sentence_encoder"))
    model.encoder.layer[0].output.dense.weight.data *= 1.05
    stale = export_text_model(model, tmp_path / "stale.onnx", "last_hidden_state")

    printed = onnxship("compare", tiny("sentence_encoder"), unpooled, stale, "--threads", 1, code=1).stdout

    assert f"{unpooled} is within the float tolerance." in printed
    assert f"{stale} misses the float tolerance: rms_error of" in printed
    assert printed.count(" ms ") == 4


def test_five_distinct_inputs_prove_no_file(compare, tiny, tmp_path):
    """The file's table is scrambled but for the special tokens, which are all that these texts meet."""
    model = transformers.AutoModel.from_pretrained(tiny("sentence_encoder"))
    table = model.embeddings.word_embeddings.weight.data
    table[5:] = table[5:].flip(0)
    scrambled = export_text_model(model, tmp_path / "theirs" / "model.onnx", "last_hidden_state")
    rows = [{"text": " ".join([f"слово{row}"] * (1 + row % 5))} for row in range(300)]

    verdicts = compare(
        tiny("sentence_encoder"), scrambled, quantized(scrambled), data=write_rows(tmp_path / "a.jsonl", rows)
    )

    assert [(it.outcome, it.passed) for it in verdicts] == [("unproven", False)] * 2


def test_a_quantized_file_is_held_to_the_budget_on_the_pooled_vectors(compare, tiny, unpooled):
    smaller = quantized(unpooled)
    (loose,) = compare(tiny("sentence_encoder"), smaller)
    (strict,) = compare(tiny("sentence_encoder"), smaller, budget={"cosine": 0.999999})

    assert loose.variant == "int8" and loose.passed and loose.figures[0].output == "sentence_embedding"
    assert loose.figures[0].value < 1 and strict.reason.startswith("cosine of sentence_embedding")


def test_a_decoder_is_told_from_its_encoder(compare, tiny):
    folder = Steps.of(tiny("translator"), variants="fp32", max_samples=24, threads=1).optimized.folder
    (verdict,) = compare(
        tiny("translator"), folder / "onnx/decoder_model_merged.onnx", max_samples=24, threads=1
    )
    assert verdict.graph == "decoder_model_merged" and verdict.passed


def test_a_decoder_that_gives_only_its_last_logits_by_default_is_asked_for_all(compare, tiny, tmp_path):
    steps = Steps.of(tiny("writer"), target="genai", max_samples=24, threads=1)
    save_graph(load_with(steps.optimized.working("model"), [ONLY_LAST_LOGITS]), tmp_path / "model.onnx")
    (verdict,) = compare(tiny("writer"), tmp_path / "model.onnx", max_samples=24, threads=1)
    assert verdict.passed


@pytest.mark.slow
def test_a_tower_is_told_from_the_joint_graph(compare, tiny):
    ours = Steps.of(tiny("clip"), variants="fp32", max_samples=4).optimized
    (verdict,) = compare(tiny("clip"), ours.plain("vision_model"), max_samples=4)
    assert verdict.graph == "vision_model" and verdict.passed


def test_each_of_our_variants_is_told_from_its_weights(tiny):
    made = Steps.of(tiny("windowed_writer"), variants="fp16,int8,q4,q4f16", search_seconds=0).candidates
    told = [variant_of(read_foreign(made.folder / it.file)) for it in made.candidates]
    assert told == ["fp16", "int8", "q4", "q4"]


def test_files_that_cannot_be_compared(compare, tiny, unpooled, tmp_path):
    (tmp_path / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "cut.onnx").write_bytes(unpooled.read_bytes()[:5000])
    onnx.save(onnx.load(unpooled), tmp_path / "split.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    causes = {"absent": "There is no file", "split": "weights, which is missing"}
    for name in ("pointer", "empty", "cut", *causes):
        with pytest.raises(BadInput, match=causes.get(name, "is no ONNX file, or is cut off")):
            compare(tiny("sentence_encoder"), tmp_path / f"{name}.onnx")
    with pytest.raises(BadInput, match="takes the input input_ids, which the checkpoint does not"):
        compare(tiny("image_classifier"), unpooled)
    with pytest.raises(BadInput, match="gives tokens, and not the checkpoint's logits"):
        compare(tiny("classifier"), unpooled)


def test_an_onnx_file_is_its_own_reference(compare, copy_of, tmp_path):
    folder = copy_of("tagger")
    model = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    source = export_text_model(model, folder / "onnx/model.onnx", "output_0")
    (folder / "model.safetensors").unlink()
    append_metadata(source, {"task": "an earlier one", "team": "search"})

    release = Steps.of(source, budget={"agreement": 0.9}, out=tmp_path / "out").release(int8=5)

    manifest = release.manifest
    assert [verdict.released for verdict in manifest.verdicts] == [True, True]
    assert (manifest.source.name, manifest.task) == ("tagger-model", "token-classification")
    assert onnx.load(release.recommended).opset_import[0].version == 18
    metadata = {entry.key: entry.value for entry in onnx.load(release.recommended).metadata_props}
    assert (metadata["task"], metadata["team"]) == ("token-classification", "search")
    assert "Checked against the source file" in (release.folder / "README.md").read_text()
    assert json.loads((release.folder / "config.json").read_text())["id2label"]["1"] == "B-LOC"
    *on_cases, agreement, _ = (it for it in manifest.verdicts[1].figures if it.name != "vector_error")
    assert agreement.name == "answer_agreement"
    assert compare(source, release.recommended, budget={"agreement": 0.9})[0].figures == on_cases


def test_a_lone_onnx_file_takes_the_rest_from_its_base(tiny, unpooled):
    with pytest.raises(BadInput, match="--base"):
        Steps.of(unpooled).checkpoint  # noqa: B018
    with pytest.raises(BadInput, match="has int8 weights"):
        Steps.of(quantized(unpooled), base=tiny("sentence_encoder")).checkpoint  # noqa: B018
    with pytest.raises(BadInput, match="need their PyTorch checkpoint"):
        Steps.of(unpooled, base=tiny("windowed_writer")).checkpoint  # noqa: B018

    steps = Steps.of(unpooled, base=tiny("sentence_encoder"), variants="fp32")
    assert steps.verdict("fp32").released
    assert [tensor.name for tensor in steps.optimized.graphs["model"].outputs] == ["last_hidden_state"]
