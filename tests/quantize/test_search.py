import math
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest

from onnxship.core.graph_files import weight_bytes
from onnxship.core.manifest import Sensitivity
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.judge import judge
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.pipeline import Pipeline
from onnxship.quantize.recipes import quantizer as quantizer
from onnxship.quantize.recipes.layers import find_blocks
from onnxship.quantize.recipes.precisions import Precision
from onnxship.quantize.record import NotApplicable, QuantizeSettings
from onnxship.quantize.search import rungs
from onnxship.quantize.search.rungs import BLOCKWISE, INT8, WEIGHT_ONLY, mixed_plans
from onnxship.quantize.search.trials import OutOfTime, Trials
from onnxship.quantize.step import make_variant
from onnxship.quantize.workbench import Workbench
from onnxship.runtimes.onnx_runtime import Session
from onnxship.settings import Settings
from support.graphs import as_loaded, graph, normal, operators, saved_with_cases
from support.steps import Steps

pytestmark = pytest.mark.usefixtures("counted_time")
MEASURE = Embeddings(output="y")
PIPELINE = Pipeline(measures={"model": MEASURE})
TIMED_BY_THE_CLOCK = Trials.timed
# A large offset is added on the way through `fragile`, which leaves no steps for the rest in 8 bits.
STACK = """(float[N, 64] x) => (float[N, 64] y) {
    offset = Tile(part, times)
    a = MatMul(x, first) large = Add(a, offset) b = MatMul(large, fragile) small = Sub(b, offset)
    c = MatMul(small, third) y = MatMul(c, fourth)
}"""


def stack(gain=300):
    names = ("first", "third", "fourth")
    weights = {name: np.linalg.qr(normal(64, 64, seed=seed))[0] for seed, name in enumerate(names)}
    return graph(
        STACK,
        times=np.array([1, 8]),
        part=gain * normal(8, 8, seed=9),
        fragile=np.eye(64, dtype=np.float32),
        **weights,
    )


def one_large_token(size):
    text = """(float[N, 64] x) => (float[N, 64] y) {
        a = Mul(x, gain) b = MatMul(a, first) c = MatMul(b, second) y = Div(c, gain)
    }"""
    gain = np.array([size, *[1] * 7], np.float32)[:, None]
    return graph(text, gain=gain, first=normal(64, 64), second=normal(64, 64, seed=1))


def out_of_time(*arguments, **options):
    raise OutOfTime


def choices(recipe):
    tried = recipe.search.trials
    (first,), (second,) = ([it for it in tried if getattr(it, role)] for role in ("chosen", "second_choice"))
    return first, second


@pytest.fixture
def search(tmp_path):
    """Searches with the same `origin` share what they measure."""

    def run(model, variant="int8", tuning=16, passes=(), shape=(8, 64), origin=None, **options):
        folder, rows = (
            Path(tempfile.mkdtemp(dir=tmp_path)),
            [normal(*shape, seed=seed) for seed in range(100, 140)],
        )
        working, cases = saved_with_cases(model, folder, rows[:tuning], rows[tuning:])
        settings, unseen = QuantizeSettings.of(Settings(source="a", threads=1, **options)), folder / "unseen"
        unseen.mkdir()
        for path in cases.paths("held-out"):  # The search may count them, and no more.
            path.rename(unseen / path.name)
            path.touch()
        digest, graphs = f"{tmp_path} {origin or folder.name}", {"model": SimpleNamespace(passes=passes)}
        exported = SimpleNamespace(
            digest=digest,
            folder=folder,
            pipeline=PIPELINE,
            open_pipeline=lambda: PIPELINE,
            cases=lambda _: cases,
            saliency_in=Export.saliency_in,
        )
        optimized = SimpleNamespace(digest=digest, graphs=graphs, working=lambda _: working)
        built = next(make_variant(Workbench(exported, optimized, "model", settings, folder), variant, {}))
        for path in unseen.iterdir():
            path.replace(cases.folder / path.name)
        made = shutil.copyfile(built.folder / VARIANTS[variant].file("model"), folder / "made.onnx")
        budget = Budget(MEASURE.limits, settings.budget, variant)
        return built.recipe, judge(Session(made, 1), cases, MEASURE, budget), weight_bytes(ir.load(made))

    return run


@pytest.fixture
def built_plans(monkeypatch):
    """The titles of the plans that the quantizer is asked for."""
    titles, build = [], quantizer.Quantizer.build
    monkeypatch.setattr(
        quantizer.Quantizer, "build", lambda self, plan: titles.append(plan.title) or build(self, plan)
    )
    return titles


def test_the_fastest_recipe_that_fits_is_taken_whole(search):
    recipe, finding, _ = search(stack(gain=1))
    assert (recipe.name, recipe.raised, finding.reason) == ("dynamic", {}, None)
    assert {"dynamic", "static"} <= {trial.name for trial in recipe.search.trials}
    assert choices(recipe)[1].budget_used <= 1


def test_only_the_block_that_does_the_harm_is_raised(search):
    recipe, finding, _ = search(stack())
    assert (recipe.raised, finding.reason) == ({"fragile": "int8 weights"}, None)
    assert recipe.search.sensitivities[0].harm > 0.9 and recipe.search.trials[0].budget_used > 1


def test_scales_for_each_token_serve_where_too_many_blocks_would_have_to_be_raised(search):
    recipe, finding, _ = search(one_large_token(300))
    assert (recipe.name, recipe.raised, finding.reason) == ("outlier-aware", {}, None)
    assert not recipe.search.sensitivities, "floats are not mixed in where a recipe in integers is safe"


def test_a_block_with_a_large_token_gets_its_own_scales_without_a_measurement(search):
    text = """(float[N, 64] x) => (float[N, 64] y) {
        a = MatMul(x, first) b = Mul(a, gain) c = MatMul(b, second) d = Div(c, gain) y = MatMul(d, third)
    }"""
    weights = {name: normal(64, 64, seed=seed) for seed, name in enumerate(["first", "second", "third"])}
    recipe, finding, _ = search(graph(text, gain=np.array([300, *[1] * 7], np.float32)[:, None], **weights))
    assert (recipe.name, recipe.raised, finding.reason) == ("dynamic", {"second": "outlier-aware int8"}, None)
    assert not recipe.search.sensitivities


def test_the_convolution_in_front_of_a_speech_model_has_a_scale_for_each_window(search):
    text = """(float[N, 16, T] x) => (float[M, 64] y) {
        loud = Mul(x, gain) c = Conv(loud, front) frames = Transpose<perm=[0, 2, 1]>(c)
        rows = Flatten<axis=2>(frames) even = LpNormalization(rows)
        a = MatMul(even, first) y = MatMul(a, second)
    }"""
    weights = {"front": normal(64, 16, 2), "first": normal(64, 64), "second": normal(64, 64, seed=1)}
    model = graph(text, gain=np.array([300, *[1] * 8], np.float32), **weights)
    recipe, finding, _ = search(model, shape=(1, 16, 9))
    assert (recipe.name, recipe.raised, finding.reason) == ("equalized", {}, None)
    assert not recipe.search.sensitivities


def test_a_speech_models_attention_with_far_larger_scores_stays_in_floats(search):
    layers, weights = "", {"front": normal(64, 16, 2), "first": normal(64, 64) / 8}
    for n, sharpness in enumerate((1, 1, 6)):
        layers += f"""
            v{n} = MatMul(h{n}, value{n}) q{n} = MatMul(h{n}, query{n}) k{n} = MatMul(h{n}, key{n})
            t{n} = Transpose(k{n}) s{n} = MatMul(q{n}, t{n}) p{n} = Softmax(s{n})
            o{n} = MatMul(p{n}, v{n}) h{n + 1} = Add(h{n}, o{n})"""
        for seed, (name, size) in enumerate({"query": sharpness, "key": sharpness, "value": 0.2}.items()):
            weights[f"{name}{n}"] = normal(64, 64, seed=3 * n + seed + 1) * np.float32(size / 8)
    text = f"""(float[N, 16, T] x) => (float[M, 64] y) {{
        loud = Mul(x, gain) c = Conv(loud, front) frames = Transpose<perm=[0, 2, 1]>(c)
        rows = Flatten<axis=2>(frames) even = LpNormalization(rows) h0 = MatMul(even, first)
        {layers} y = Identity(h3)
    }}"""
    model = graph(text, gain=np.array([300, *[1] * 8], np.float32), **weights)
    recipe, finding, _ = search(model, shape=(1, 16, 9))
    assert (recipe.name, finding.reason) == ("equalized", None)
    assert recipe.raised == {"value2, query2, key2": "float"}


def test_a_looser_budget_raises_nothing(search):
    assert search(stack(gain=25))[0].raised
    assert not search(stack(gain=25), budget={"cosine": 0.95, "worst_cosine": 0.9})[0].raised


def test_a_slow_recipe_in_the_last_release_does_not_keep_a_faster_one_out(tiny, tmp_path):
    options = {"budget": {"agreement": 0.5, "minority_agreement": 0.5}, "out": tmp_path / "out"}
    first = Steps.of(tiny("classifier"), **options)
    manifest = first.release().manifest
    recipe = manifest.verdicts[1].recipe
    assert recipe.name == "dynamic"
    recipe.name = "weight-only"
    (tmp_path / "out/onnxship.json").write_text(manifest.model_dump_json())
    shutil.rmtree(first.candidates.folder)

    assert Steps.of(tiny("classifier"), **options).verdict("int8").recipe.name == "dynamic"


def test_a_pass_is_kept_only_if_it_is_faster(search):
    recipe = search(stack(gain=1), passes=["head row only", "padding skipped"])[0]
    assert recipe.passes == ["head row only"]
    assert recipe.search.pass_speedups == {"head row only": 1.111, "padding skipped": 1}


def test_with_no_time_the_safest_recipe_is_given(search):
    recipe, finding, _ = search(stack(), search_seconds=0)
    assert (recipe.name, recipe.search.timed_out, finding.reason) == ("weight-only", True, None)


def test_a_search_that_runs_out_of_time_still_reports_the_speeds_that_it_measured(search, monkeypatch):
    monkeypatch.setattr("onnxship.quantize.search.ladders.sensitivities", out_of_time)
    record = search(stack())[0].search
    assert record.timed_out and record.trials[0].speedup == 2


def test_a_recipe_known_to_miss_is_no_second_choice_to_an_untried_one(search, monkeypatch):
    monkeypatch.setattr("onnxship.quantize.search.ladders.Int8Ladder._mixed_with", out_of_time)
    recipe = search(stack())[0]
    assert recipe.name == "weight-only" and recipe.search.trials[0].budget_used > 1
    assert not any(trial.second_choice for trial in recipe.search.trials)


@pytest.mark.parametrize(("words", "count"), [(64, 1), (2048, 0)], ids=["fits", "too large"])
def test_out_of_time_q4_has_its_tied_head_in_8_bits_as_second_choice(words, count, search, monkeypatch):
    text = """(float[N, 64] x) => (float[N, W] y) {
        ids = ArgMax<axis=1, keepdims=0>(x) e = Gather(w, ids) a = MatMul(e, up) b = MatMul(a, down)
        t = Transpose(w) y = MatMul(b, t)
    }"""
    monkeypatch.setattr("onnxship.quantize.search.ladders.sensitivities", out_of_time)
    model = graph(text, w=normal(words, 64), up=normal(64, 256), down=normal(256, 64))
    record = search(model, "q4", budget={"cosine": 0.9999})[0].search
    assert record.timed_out and sum(trial.second_choice for trial in record.trials) == count


def test_q4_raises_blocks_only_as_far_as_it_stays_small(search):
    fits, refused = (search(stack(gain=1), "q4", budget={"cosine": cosine}) for cosine in (0.97, 0.9999))
    assert fits[1].reason is None and not fits[0].raised
    assert refused[1].reason and fits[2] < refused[2] <= weight_bytes(stack()) / 5


def test_a_q4_file_near_its_limit_has_a_second_choice(search):
    loss = 1 - search(stack(gain=1), "q4")[1].figures[0].value
    tried = search(stack(gain=1), "q4", budget={"cosine": 1 - 1.3 * loss, "worst_cosine": 0})[0].search.trials
    assert tried[0].chosen and tried[0].budget_used <= 1
    assert [trial.second_choice for trial in tried if "higher precision" in trial.name].count(True) == 1


@pytest.mark.parametrize(("goal", "is_safe"), [("latency", True), ("size", False)])
def test_q4_risks_its_budget_for_a_smaller_file_only_if_size_is_the_goal(search, goal, is_safe):
    loss = 1 - search(stack(gain=1), "q4", budget={"worst_cosine": 0})[0].search.trials[0].main.value
    recipe = search(stack(gain=1), "q4", budget={"cosine": 1 - 1.05 * loss, "worst_cosine": 0}, goal=goal)[0]
    chosen = next(trial for trial in recipe.search.trials if trial.chosen)
    assert (chosen.budget_used <= 1) == bool(recipe.raised) == is_safe


def test_compensated_rounding_is_not_scored_on_the_rows_that_it_was_fitted_to(search):
    """Two rows calibrate, which are so few that the rounding can all but cancel on them."""
    recipe, finding, _ = search(stack(gain=1), "q4", tuning=4)
    expected, measured = recipe.search.trials[0].figure, {f.name: f.value for f in finding.figures}
    assert 1 - expected.value == pytest.approx(1 - measured[expected.name], rel=0.25)


def test_q4_never_raises_a_convolution_into_blocks(search):
    text = """(float[N, 4, 8, 8] x) => (float[N, 256] y) {
        c = Conv<pads=[1, 1, 1, 1]>(x, kernel) flat = Flatten(c) a = MatMul(flat, first) y = MatMul(a, second)
    }"""
    model = graph(text, kernel=normal(4, 4, 3, 3), first=normal(256, 256), second=normal(256, 256, seed=1))
    recipe = search(model, "q4", shape=(1, 4, 8, 8), budget={"cosine": 0.9999})[0]
    assert {entry.block for entry in recipe.search.sensitivities} == {"first", "second"}


def test_without_tuning_rows_nothing_is_calibrated(search):
    cnn = graph("(float[N, 4, H, W] x) => (float[N, 32, A, B] y) { y = Conv(x, w) }", w=normal(32, 4, 3, 3))
    recipe = search(cnn, tuning=0, shape=(1, 4, 8, 8))[0]
    assert (recipe.name, recipe.details["calibration_rows"]) == ("weight-only", 0)


@pytest.mark.parametrize("variant", ["int8", "q4", "fp16"])
def test_a_graph_without_weights_gives_no_file(variant, search):
    with pytest.raises(NotApplicable, match="nothing to quantize"):
        search(graph("(float[N, 64] x) => (float[N, 64] y) { y = Relu(x) }"), variant)


@pytest.mark.parametrize("by_the_clock", [False, True])
def test_a_recipe_that_fails_costs_only_itself(by_the_clock, search, monkeypatch):
    def broken(*arguments):
        raise ValueError("no such kernel")

    monkeypatch.setattr(quantizer, "write_products", broken)
    if by_the_clock:
        monkeypatch.setattr(Trials, "timed", TIMED_BY_THE_CLOCK)
    recipe, finding, _ = search(stack(gain=1), oldest_runtime="1.20" if by_the_clock else None)
    assert (recipe.name, finding.reason) == ("weight-only", None)
    assert next(trial for trial in recipe.search.trials if trial.chosen).speedup


def test_a_cnn_gets_no_q4_file(search):
    cnn = graph("(float[N, 4, H, W] x) => (float[N, 32, A, B] y) { y = Conv(x, w) }", w=normal(32, 4, 3, 3))
    with pytest.raises(NotApplicable, match="most of its weights are neither"):
        search(cnn, "q4", shape=(1, 4, 8, 8))


def test_no_mixed_plan_has_every_block_at_a_higher_precision():
    """It would be another recipe under this one's name."""
    graph = SimpleNamespace(blocks=find_blocks(stack().graph))
    ranked = [Sensitivity(block=name, harm=0.25, saving=0.25) for name in graph.blocks]
    plans = mixed_plans(graph, INT8[0], BLOCKWISE, ranked, math.inf)
    assert [len(plan.overrides) for plan in plans] == [2, 3]


@pytest.mark.parametrize(("cosine", "shared"), [(0.5, True), (0.9999, False)])
def test_q4f16_is_searched_under_its_own_budget_on_what_q4_measured(cosine, shared, search, built_plans):
    budget = {"cosine": 0.5, "worst_cosine": 0, "q4f16.cosine": cosine}
    q4 = search(stack(gain=1), "q4", origin="stack", budget=budget)[0]
    built_plans.clear()

    q4f16 = search(stack(gain=1), "q4f16", origin="stack", budget=budget)[0]

    assert (q4f16.raised == q4.raised) == (len(built_plans) == 1) == shared


def test_a_rung_above_the_second_choice_is_never_built(search, built_plans):
    search(one_large_token(8), budget={"cosine": 0.9, "worst_cosine": 0.5})
    assert set(built_plans) == {"dynamic", "static", "outlier-aware"}


def test_static_is_on_the_ladder_only_where_it_is_clearly_faster(search, monkeypatch):
    def first_choice(static):
        def timed(self, attempt):
            attempt.seconds = {"static": static, "dynamic": 1}.get(attempt.plan.name, 2)
            return attempt.seconds

        monkeypatch.setattr(Trials, "timed", timed)
        return search(stack(gain=1))[0].name

    assert [first_choice(0.97), first_choice(0.9)] == ["dynamic", "static"]


def test_a_clear_miss_is_scored_on_few_rows_until_a_looser_budget_needs_more(search):
    missed = search(stack(gain=100), tuning=32, origin="stack")[0].search.trials[0]
    loose = {"cosine": 0, "worst_cosine": 0, "relative_error": 1}
    fits = search(stack(gain=100), tuning=32, origin="stack", budget=loose)[0].search.trials[0]

    assert missed.budget_used > 1 and missed.figure.count in (5, 5 * 8)
    assert fits.budget_used <= 1 and fits.figure.count in (16, 16 * 8)


def test_the_goal_of_size_takes_the_smaller_of_two_that_pass(search, monkeypatch):
    """Floats in front are fast here, and make the file larger."""
    large = INT8[0].overriding({"first": Precision.FLOAT})
    ladder = [rungs.Rung(plan) for plan in (large, WEIGHT_ONLY)]
    monkeypatch.setattr(rungs, "int8_rungs", lambda *_: ladder)
    names = [search(stack(gain=1), goal=goal)[0].name for goal in ("latency", "size")]
    assert names == ["dynamic", "weight-only"]


def test_force_measures_and_builds_again(search, built_plans):
    counts = []
    for force in (False, False, True):
        search(stack(gain=1), origin="stack", force=force)
        counts.append(len(built_plans))
        built_plans.clear()
    assert counts[0] == counts[2] > counts[1] == 0


def test_a_changed_budget_gives_the_same_files_without_a_library_that_builds_or_runs(tiny, monkeypatch):
    monkeypatch.setattr(Trials, "timed", TIMED_BY_THE_CLOCK)
    budgets = [{"cosine": cosine, "worst_cosine": 0.5} for cosine in (0.9, 0.91)]
    first, again = (Steps.of(tiny("sentence_encoder"), budget=it, variants="int8,fp16") for it in budgets)
    made, given = first.candidates, pickle.dumps((first.exported, first.optimized, again.settings))
    code = """if True:
        import pickle, sys
        from onnxship.quantize.step import quantize
        given = pickle.load(sys.stdin.buffer)
        sys.modules.update(dict.fromkeys(["onnx", "onnx_ir", "onnxscript"]))
        sys.modules["onnxship.runtimes.onnx_runtime"].Session = None
        print(quantize(*given).folder)
    """

    done = subprocess.run([sys.executable, "-c", code], input=given, stdout=subprocess.PIPE, check=True)

    folder = Path(done.stdout.decode().strip())
    files = [path.relative_to(made.folder) for path in made.folder.rglob("*.onnx")]
    assert folder != made.folder and len(files) == 3
    assert all((folder / file).samefile(made.folder / file) for file in files)


def test_a_busy_machine_finds_the_same_plan(search, monkeypatch):
    """The wall clock runs a thousand times as fast as the work, as if other processes had the cores."""
    quiet = search(stack())[0]
    monkeypatch.setattr(time, "monotonic", lambda clock=time.monotonic: 1000 * clock())
    busy = search(stack(), search_seconds=30)[0]
    assert not busy.search.timed_out and busy.raised == quiet.raised != {}
    assert busy.search.sensitivities == quiet.search.sensitivities


def test_every_candidate_that_is_no_clear_miss_is_scored_on_the_same_rows(search):
    tried = search(stack(gain=25), tuning=32)[0].search.trials
    scored = [trial for trial in tried if trial.figure and trial.budget_used < 16 / 5]
    assert any("GPTQ" in trial.name for trial in scored) and len(scored) > 3
    assert {(trial.figure.count, trial.figure.unit) for trial in scored} <= {
        (16, "batches"),
        (16 * 8, "samples"),
    }


def test_the_second_choice_is_safer_than_the_first(search):
    first, second = choices(search(stack(gain=25))[0])
    assert second.budget_used < first.budget_used <= 1


def test_a_first_choice_near_its_limit_has_a_second_that_is_nearly_as_fast(search):
    loss = 1 - search(one_large_token(8))[1].figures[0].value

    first, second = choices(search(one_large_token(8), budget={"cosine": 1 - 1.6 * loss})[0])

    assert first.name.startswith("dynamic") and 0.5 < first.budget_used <= 1
    assert second.name.startswith("outlier-aware")


def test_even_a_first_choice_with_room_has_a_fast_second(search):
    first, second = choices(search(one_large_token(8), budget={"cosine": 0.9, "worst_cosine": 0.5})[0])
    assert (first.name, second.name) == ("dynamic", "outlier-aware") and first.budget_used < 0.5


def test_a_recipe_that_only_may_pass_gives_way_to_a_safe_one_that_is_as_fast(search, monkeypatch):
    def timed(self, attempt):
        attempt.seconds = {"dynamic": 1, "outlier-aware": 1.03}.get(attempt.plan.name, 2)
        return attempt.seconds

    monkeypatch.setattr("onnxship.quantize.search.trials.Trials.timed", timed)
    dynamic = search(one_large_token(8), budget={"cosine": 0.995, "worst_cosine": 0})[0].search.trials[0]
    barely = {"cosine": 1 - 1.01 * (1 - dynamic.figure.value), "worst_cosine": 0}

    recipe = search(one_large_token(8), budget=barely)[0]

    assert recipe.name == "outlier-aware" and 1 < recipe.search.trials[0].budget_used < 1.3


def test_a_block_at_higher_precision_leaves_the_others_in_integers(search, tmp_path):
    search(stack())
    (made,) = tmp_path.glob("*/made.onnx")
    loaded = as_loaded(ir.load(made), tmp_path)
    assert loaded.count("DynamicQuantizeMatMul") == 3 and "Cast" not in loaded


def test_a_mixed_plan_costs_what_was_moved_even_if_it_had_to_wait_for_a_core(search, monkeypatch):
    """A product in floats is four times the work of one in integers. A file that has both is held up."""
    clocks = {"thread_time": 0, "perf_counter": 0}

    class Counted(Session):
        def __init__(self, path, *arguments, **options):
            super().__init__(path, *arguments, **options)
            products = [name for name in operators(ir.load(path)) if name.startswith("MatMul")]
            self.floats, self.products = sum("Integer" not in name for name in products), len(products)

        def __call__(self, inputs):
            work = self.products + 3 * self.floats
            clocks["thread_time"] += work
            clocks["perf_counter"] += work * (4 if 0 < self.floats < self.products else 1)
            return super().__call__(inputs)

    monkeypatch.setattr(Trials, "timed", TIMED_BY_THE_CLOCK)
    monkeypatch.setattr("onnxship.runtimes.onnx_runtime.Session", Counted)
    for name in clocks:
        monkeypatch.setattr(time, name, lambda name=name: clocks[name])

    recipe = search(stack())[0]

    assert recipe.raised == {"fragile": "int8 weights"}
    assert choices(recipe)[0].speedup == pytest.approx(4 * 4 / (3 + 4), abs=0.001)
