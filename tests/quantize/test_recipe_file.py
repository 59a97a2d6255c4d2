"""`--recipe`: a release's recipe, given back in place of the search."""

import re
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

import onnxship
from onnxship.catalog.entries import read_catalog
from onnxship.core.errors import BadInput
from onnxship.core.manifest import MANIFEST, RECIPE
from onnxship.publish.plan import make_plan
from onnxship.publish.preflight import preflight
from onnxship.quantize.recipe_file import Choice, given_recipe
from onnxship.quantize.search.trials import Trials
from onnxship.settings import Settings
from support.steps import Steps

INT8 = "onnx/model_quantized.onnx"


def recipe_of(folder, fields, variant="int8"):
    path = folder / "own.yaml"
    path.write_text(f"format_version: 1\ngraphs: {{model: {{{variant}: {{{fields}}}}}}}")
    return path


@pytest.fixture
def first(tiny, tmp_path, counted_time):
    return Steps.of(tiny("classifier"), out=tmp_path / "first").release()


def test_retrained_weights_get_the_recipe_and_the_whole_gate_without_a_search(first, copy_of, monkeypatch):
    weights = load_file(path := copy_of("classifier") / "model.safetensors")
    save_file({name: 1.01 * weight for name, weight in weights.items()}, path, {"format": "pt"})
    monkeypatch.delattr(Trials, "__init__")

    again = Steps.of(path.parent, recipe=first.folder / RECIPE, out=first.folder.with_name("again")).release()

    before, after = (release.manifest.verdicts[1] for release in (first, again))
    assert after.passed and after.recipe.search is None
    assert [it.name for it in after.figures] == [it.name for it in before.figures]
    assert again.manifest.files[RECIPE] == first.manifest.files[RECIPE]
    assert again.manifest.files[INT8] != first.manifest.files[INT8]
    assert f"{INT8} was made by the given recipe, without a search." in again.manifest.notes


def test_the_same_weights_get_the_same_file(first, tiny):
    again = Steps.of(tiny("classifier"), recipe=first.folder)
    assert again.verdict("int8").recipe.search is None
    assert (again.verified.folder / INT8).read_bytes() == (first.folder / INT8).read_bytes()


def test_a_recipe_that_misses_gives_way_to_a_search_and_is_not_tried_again(server, tiny, tmp_path):
    options = {
        "variants": "fp32,int8",
        "budget": {"batch_drift": 0.001},
        "out": tmp_path / "out",
        "threads": 1,
    }
    options["recipe"] = recipe_of(tmp_path, "recipe: dynamic")

    manifest = onnxship.ship(tiny("sentence_encoder"), **options).manifest

    int8, (note,) = manifest.verdicts[1], (note for note in manifest.notes if "recipe" in note)
    assert int8.released and int8.recipe.search and int8.recipe.name != "dynamic"
    assert (
        note.startswith(f"{INT8} was searched for, since the given recipe missed") and "batch_drift" in note
    )
    steps = Steps.of(tiny("sentence_encoder"), **options)
    assert make_plan(steps.checkpoint, steps.exported, steps.settings).standing


@pytest.mark.parametrize(
    ("fields", "variant", "why"),
    [
        ("recipe: dynamic, raised: {absent: float}", "int8", "this model has no block 'absent'"),
        ("recipe: dynamic, passes: [fused rotation]", "int8", "the pass 'fused rotation' does not apply"),
        ("recipe: 4-bit blocks", "q4", "has no int8 for the graph 'model'"),
    ],
)
def test_a_recipe_for_another_model_gives_way_to_a_search(fields, variant, why, tiny, tmp_path, counted_time):
    made = Steps.of(tiny("classifier"), recipe=recipe_of(tmp_path, fields, variant)).candidates
    assert made.candidates[0].recipe.search and why in made.notes[0] and not made.candidates[0].provisional


def test_only_another_recipe_is_a_reason_to_build_again(first, tiny, tmp_path):
    steps, copy = Steps.of(tiny("classifier")), shutil.copyfile(first.folder / RECIPE, tmp_path / "copy.yaml")
    for recipe in (None, first.folder, copy, other := recipe_of(tmp_path, "recipe: per-token")):
        settings = Settings(source=str(tiny("classifier")), out=first.folder, recipe=recipe)
        plan = make_plan(steps.checkpoint, steps.exported, settings)
        assert (plan.reasons, plan.standing is None) == (
            (["settings"], True) if recipe == other else ([], False)
        )


def test_a_catalog_may_name_each_models_own_folder_before_its_first_release(tmp_path):
    (path := tmp_path / "models.yaml").write_text(
        "defaults:\n  recipe: releases/{model}\nmodels: {a: {source: a/b}}"
    )
    settings = read_catalog(path).models["a"]
    assert settings.recipe == tmp_path / "releases/a" and given_recipe(settings) is None


def test_a_release_from_before_the_file_gives_its_recipe_by_its_manifest(tmp_path):
    shutil.copyfile(Path(__file__).parents[1] / "promises/formats/onnxship-1.json", tmp_path / MANIFEST)
    passes = ["head row only", "padding skipped", "norms unfused"]
    recipe = given_recipe(Settings(source="a/b", recipe=tmp_path))
    assert recipe.graphs == {"model": {"int8": Choice(recipe="dynamic", passes=passes)}}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_was_edited_on_windows_is_read(encoding, tmp_path):
    text = (
        "format_version: 1\r\ngraphs:\r\n  model:\r\n    int8:\r\n      recipe: dynamic\r\n      passes:\r\n"
    )
    (path := tmp_path / "own.yaml").write_bytes(text.encode(encoding))
    assert given_recipe(Settings(source="a/b", recipe=path)).choice("model", "int8") == Choice(
        recipe="dynamic"
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("recipe: dynamc", "'dynamc' is no recipe for int8. Did you mean 'dynamic'?"),
        ("recipe: dynamic, passes: [fused atention]", "Did you mean 'fused attention'?"),
        ("recipy: dynamic", "graphs.model.int8.recipy is no field of a recipe"),
        ("recipe: dynamic, rounding: up", "rounding is 'up', and should be 'nearest' or 'GPTQ'"),
        ("recipe: dynamic, raised: {a: 4-bit blocks}", "an int8 file cannot have 4-bit blocks"),
        ("recipe: dynamic, recipe: static", "line 2: this is not valid YAML ('recipe' is there twice)"),
    ],
)
def test_a_wrong_field_is_refused_before_the_checkpoint_is_read(fields, message, tmp_path):
    with pytest.raises(BadInput, match=re.escape(message)):
        preflight(Settings(source=str(tmp_path / "absent"), recipe=recipe_of(tmp_path, fields)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "There is no file"),
        (".", "holds no release"),
        ("binary", "is no recipe"),
        ("new", "Upgrade"),
    ],
)
def test_what_is_no_recipe_is_refused(name, message, tmp_path):
    (tmp_path / "binary").write_bytes(bytes(range(256)))
    (tmp_path / "new").write_text("format_version: 2\ngraphs: {}")
    with pytest.raises(BadInput, match=message):
        given_recipe(Settings(source="a/b", recipe=tmp_path / name))
