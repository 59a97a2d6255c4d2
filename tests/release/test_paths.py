"""`--paths`, in the release's folder and in an app's."""

import pytest

from onnxship.core import graph_files
from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_folder
from onnxship.publish.preflight import preflight
from onnxship.release.app_folder import copy_to_app
from onnxship.release.copies import check_after_export
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.verify.vectors import read_vectors, replay
from support.factories import factory_steps
from support.steps import Steps, contents

FP32, INT8 = "onnx/model.onnx", "onnx/model_quantized.onnx"


@pytest.fixture
def steps(tiny, tmp_path):
    return lambda **options: Steps.of(tiny("classifier"), out=tmp_path / "out", **options)


@pytest.mark.parametrize(("int8_ms", "recommended"), [(5, INT8), (12, FP32)])
def test_the_path_follows_the_recommendation_and_the_manifest_vouches_for_it(steps, int8_ms, recommended):
    paths = ["recommended=./model.onnx", "tokenizer.json=app/words.json", "config.json=config.json"]
    release = steps(paths=paths).release(fp32=10, int8=int8_ms)

    files = hash_folder(release.folder)
    assert release.manifest.copies == {"app/words.json": "tokenizer.json", "model.onnx": recommended}
    assert all(files[path] == files[file] for path, file in release.manifest.copies.items())
    assert files.pop("onnxship.json") and files == release.manifest.files and {FP32, INT8} < files.keys()
    card = (release.folder / "README.md").read_text().replace("\\", "")
    assert f"model.onnx is a copy of {recommended}." in card
    assert not {"model.onnx", "app"} & {path.name for path in steps().release().folder.iterdir()}


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        *(
            (f"fp32={path}", "no file's path inside")
            for path in ("../a", "/a", "a/../../b", "C:\\a", "a/", "")
        ),
        ("fp32=.git/config", "no file's path inside"),
        ("fp32=model.ort", "another kind of file"),
        (["fp32=a.onnx", "recommended=A.onnx"], "cannot both exist"),
        (["fp32=a", "config.json=a/config.json"], "cannot both exist"),
        (["fp32=a.onnx", "fp32=b.onnx"], "give each file one path"),
        ("recomended=model.onnx", "Did you mean 'recommended'"),
        ("int8=model.onnx", "Name it in --variants"),
        ("fp32=readme.md", "README.md stands for something else"),
        ("fp32=onnxship-holds.json", "stands for something else"),
        ("fp32=tokenizer.json/a", "tokenizer.json stands for something else"),
        ("config.json=generation_config.json", "stands for something else"),
        ("fp32=out/model.onnx", "is inside the release"),
        ("fp32=notes/model.onnx", "notes is a file"),
    ],
)
def test_bad_paths_are_refused_before_the_export(paths, cause, steps, tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(BadInput, match=cause):
        preflight(steps(paths=paths, copy_to=tmp_path).settings)


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        ("tokeniser.json=words.json", "Did you mean 'tokenizer.json'"),
        ("model.q4=small.onnx", "Name it in --variants"),
        (f"recommended={FP32}", "stands for something else"),
    ],
)
def test_what_only_the_export_shows_is_refused_before_the_search(paths, cause, steps):
    run = steps(paths=paths)
    with pytest.raises(BadInput, match=cause):
        check_after_export(run.exported, run.settings)


def test_an_app_gets_the_paths_and_loses_only_our_own_earlier_copies(steps, tmp_path):
    app = tmp_path / "app"

    def copied(**options):
        run = steps(copy_to=app, variants="fp32,int8", **options)
        copy_to_app(run.release().folder, run.settings)
        return contents(app)

    usual = copied()
    (app / "model_config.json").write_text("edited")
    (app / "other.onnx").write_text("theirs")

    named = copied(paths={"int8": "nets/small.onnx", "config.json": "config.json"})

    assert usual.keys() - named.keys() == {"model.onnx"} and "model_tokenizer.json" in named
    assert named["nets/small.onnx"] == (tmp_path / "out" / INT8).read_bytes()
    assert (named["config.json"], named["model_config.json"]) == (usual["model_config.json"], b"edited")
    assert copied() == usual | {"other.onnx": b"theirs"}


def test_each_graph_is_named_and_its_copy_finds_its_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_files, "LARGEST_INLINE", 1000)

    def steps(paths):
        returned = "[graph(samples=rows(3)), graph(name='twin', samples=rows(3))]"
        return factory_steps(tmp_path, returned, variants="fp32", paths=paths, copy_to=tmp_path / "app")

    vague, run = steps("recommended=model.onnx"), steps("net.recommended=1/model.onnx")
    with pytest.raises(BadInput, match=r"as net\.recommended or twin\.recommended"):
        check_after_export(vague.exported, vague.settings)
    folder = run.release().folder
    copy_to_app(folder, run.settings)

    assert {*contents(tmp_path / "app")} == {"1/model.onnx", "1/net.onnx_data", "twin.onnx", "twin.onnx_data"}
    vectors = read_vectors((folder / "test_vectors.json").read_bytes()).vectors[:1]
    for place in (folder, tmp_path / "app"):
        ((_, expected, given),) = replay(OnnxRuntime(1).open(place / "1/model.onnx"), vectors)
        assert expected.gaps(given).max() < 1e-5
