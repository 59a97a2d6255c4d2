"""The variant `pruned`: which neurons go, how the rest is repaired, and what the release says of it."""

import shutil

import numpy as np
import onnx_ir as ir
import pytest
import torch
import transformers as hf

from onnxship.core.errors import BadInput, GateRefused
from onnxship.data import builtin
from onnxship.gate.cases import read_case
from onnxship.optimize.exact import graph_file
from onnxship.quantize.recipes import pruning
from onnxship.quantize.recipes.pruning import find_feed_forwards, prune
from onnxship.runtimes.onnx_runtime import OnnxRuntime, Session
from onnxship.verify.vectors import check_vectors
from support.checkpoints import SMALL, VOCABULARY, bert_config, lively, tokenizer
from support.graphs import graph, normal, relative_error
from support.steps import Steps, write_rows

WIDTH, USEFUL = 256, 96
SIZES = {"num_hidden_layers": 2, "intermediate_size": WIDTH}
LOOSE = {"cosine": 0.99, "worst_cosine": 0.9}


def saved(model, narrowing, folder):
    """Only every layer's last `USEFUL` neurons matter, though the others have the larger activations."""
    with torch.no_grad():
        for name, weight in lively(model).named_parameters():
            if name.endswith(narrowing) and weight.shape[1] == WIDTH:
                weight[:, :-USEFUL] *= 1e-3
    model.save_pretrained(folder / "model")
    tokenizer().save_pretrained(folder / "model")
    texts = [*builtin.sentences(), *builtin.more_sentences()][:120]
    return folder / "model", write_rows(folder / "rows.jsonl", [{"text": text} for text in texts])


@pytest.fixture(scope="module")
def with_biases(tmp_path_factory):
    return saved(hf.BertModel(bert_config(**SIZES)), "output.dense.weight", tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    ends = dict.fromkeys(("bos_token_id", "cls_token_id", "eos_token_id", "sep_token_id"), 2)
    config = hf.ModernBertConfig(
        vocab_size=len(VOCABULARY), max_position_embeddings=64, pad_token_id=0, **ends, **SMALL | SIZES
    )
    return saved(hf.ModernBertModel(config), "mlp.Wo.weight", tmp_path_factory.mktemp("gated"))


def steps_of(model, **options):
    return Steps.of(model[0], data=model[1], threads=1, **{"variants": "fp32,pruned"} | options)


def pruned(steps, share, folder):
    """The widths that remain, and each graph's error on rows that it was not fitted to."""
    exported, cases = steps.exported, steps.exported.cases("model")
    saliency = exported.saliency_in(exported.folder, "model")
    prune(steps.optimized.working("model"), folder, share, saliency, cases.calibrating(), 1, lambda: None)
    output, rows = exported.pipeline.measures["model"].output, map(read_case, cases.paths("held-out")[:20])
    sessions = [Session(path, 1) for path in sorted(folder.glob("*.onnx"))]
    errors = [
        [relative_error(it(row.inputs)[output], row.expected[output]) for it in sessions] for row in rows
    ]
    layers = find_feed_forwards(ir.load(graph_file(folder)).graph).values()
    return [layer.narrowing.features[1] for layer in layers], np.mean(errors, axis=0)


@pytest.mark.parametrize("model", ["with_biases", "gated"])
def test_the_neurons_that_change_no_answer_go_first_in_the_plain_and_the_fused_graph(
    model, request, tmp_path
):
    widths, errors = pruned(steps_of(request.getfixturevalue(model)), USEFUL / WIDTH, tmp_path / "pruned")
    assert widths == [USEFUL, USEFUL] and len(errors) == 2 and max(errors) < 0.005


def test_refitting_lowers_the_error_on_other_rows(with_biases, tmp_path, monkeypatch):
    steps = steps_of(with_biases)
    refitted = pruned(steps, 0.25, tmp_path / "refitted")[1]
    ridge = pruning._ridge
    monkeypatch.setattr(pruning, "_ridge", lambda given, wanted, **how: ridge(given, 0 * wanted, **how))
    assert max(refitted) < 0.9 * min(pruned(steps, 0.25, tmp_path / "cut")[1])


@pytest.mark.parametrize(
    ("between", "found"),
    [
        ("n = Relu(wide) z = Neg(x)", 1),
        ("s = Sigmoid(wide) n = Mul(wide, s) z = Neg(x)", 1),
        ("n = Relu(wide) z = ReduceMax(wide)", 0),
        ("n = Softmax(wide) z = Neg(x)", 0),
        ("n = Mul(wide, gains) z = Neg(x)", 0),
    ],
)
def test_neurons_are_those_that_nothing_mixes_or_reads_between_two_products(between, found):
    text = f"""(float[B, S, 16] x) => (float[B, S, 16] y) {{
        wide = MatMul(x, up) {between} narrow = MatMul(n, down) y = Add(narrow, z)
    }}"""
    model = graph(text, up=normal(16, 64), down=normal(64, 16), gains=normal(64))
    assert len(find_feed_forwards(model.graph)) == found


def test_a_release_has_the_fewest_neurons_that_pass_and_says_for_which_data(
    with_biases, tmp_path, monkeypatch
):
    def timed(self, attempt):
        attempt.seconds = 1 + 4 * attempt.plan.neurons
        return attempt.seconds

    monkeypatch.setattr("onnxship.quantize.search.trials.Trials.timed", timed)
    steps = steps_of(with_biases, variants="fp32,int8,pruned", budget=LOOSE, out=tmp_path / "out")
    release = steps.release(int8=5, pruned=3)
    _, int8, small = release.manifest.verdicts

    assert small.passed and small.recipe.name == f"{int8.recipe.name} with 35% of the neurons"
    assert release.manifest.recommended_files == ["onnx/model_pruned.onnx"]
    assert small.size_bytes < int8.size_bytes
    assert [trial.name for trial in small.recipe.search.trials if trial.chosen] == [small.recipe.name]
    assert small.size_bytes == (release.folder / small.file).stat().st_size
    assert check_vectors(release.folder, OnnxRuntime(1)) == []
    missed = next(trial for trial in small.recipe.search.trials if "20%" in trial.name)
    assert missed.speedup > 1 and missed.main.name == "cosine" and missed.main.value < LOOSE["cosine"]
    card, report = ((release.folder / name).read_text() for name in ("README.md", "report.html"))
    assert (
        f"120 rows that this release was made with** (fingerprint `{steps.exported.evidence.fingerprint[:12]}"
        in card
    )
    assert "with 20% of the neurons, missed: cosine" in card
    assert f"cosine {missed.main.value:.4f}" in report and "unlike the data" in report

    again = steps_of(with_biases, budget=LOOSE, recipe=release.folder).verdict("pruned")
    assert again.recipe.name == small.recipe.name and again.recipe.search is None and again.passed


def test_no_rung_is_judged_after_one_that_misses(with_biases, tmp_path):
    steps = steps_of(with_biases, budget=LOOSE)
    made, (candidate,) = steps.candidates, steps.candidates.candidates
    swapped = made.model_copy(update={"folder": shutil.copytree(made.folder, tmp_path / "a"), "digest": "a"})
    shutil.copy(candidate.choice_in(made.folder, 4), candidate.choice_in(swapped.folder, 2))  # 20% as 50%
    steps.candidates = swapped

    verdict = steps.verdict("pruned")
    assert verdict.passed and "70%" in verdict.recipe.name and "50%" in verdict.next_rung.recipe


def test_it_needs_the_users_rows(tiny):
    with pytest.raises(BadInput, match="Pass --data"):
        _ = Steps.of(tiny("classifier"), variants="pruned").checkpoint


def test_a_classifiers_last_layer_is_left_whole_and_a_model_with_no_other_is_refused(tiny, with_biases):
    with pytest.raises(GateRefused, match="pruning needs an encoder"):
        _ = steps_of((tiny("classifier"), with_biases[1])).verified
