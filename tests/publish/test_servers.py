"""What is particular to a bucket and to MLflow, each on a real server."""

import json
import os
import subprocess
import sys

import pytest

from onnxship.core.errors import BadInput, TransientFault
from onnxship.publish.history import list_releases
from onnxship.publish.recheck import recheck
from onnxship.publish.upload import upload_release
from support.hub_routes import Reply
from support.nights import night, nightly, write_catalog
from support.places import FP32, small_release
from support.servers import BUCKET, KEY_ID, SECRET_KEY, free_ports
from support.steps import contents, load_predict

pytestmark = pytest.mark.slow
on_a_bucket, in_mlflow = (
    pytest.mark.parametrize("place", [it], indirect=True) for it in ("bucket", "mlflow")
)
on_both = pytest.mark.parametrize("place", ["bucket", "mlflow"], indirect=True)
CONSUMER = """\
import importlib.util, json, sys
import mlflow, numpy, pandas
assert not any(map(importlib.util.find_spec, ["onnxship", "torch", "transformers"]))
name, texts = sys.argv[1], ["the train was late", "a fine film"]
live = mlflow.pyfunc.load_model(name + "@live")
first = mlflow.pyfunc.load_model(name + "/1", model_config={"threads": 1})
forms = [texts, numpy.array(texts), pandas.DataFrame({"text": texts}), {"inputs": texts}]
ranked = live.predict({"inputs": texts[0], "parameters": {"top_k": 1}})
print(json.dumps([[live.predict(form) for form in forms], first.predict(texts[0]), ranked]))
"""


@pytest.fixture
def upload(place, tmp_path):
    return lambda name, **files: upload_release(
        small_release(tmp_path, name, **files), place.name, message=name
    )


@on_a_bucket
@pytest.mark.parametrize("condition", ["if-match", "if-none-match"])
def test_a_server_that_ignores_a_condition_is_refused(place, upload, condition):
    """The relay does to each conditional write what such a server would."""
    store = place.store

    def ignore(headers):
        if condition in map(str.lower, headers):
            return Reply(headers={"ETag": '"any"', "Content-Length": "0"})
        return None

    place.change = ignore
    with pytest.raises(BadInput, match="ignores conditional writes"):
        upload("a")
    assert store.list().collect() == []


@on_a_bucket
def test_a_file_of_several_parts_is_stored_with_its_hash(place, upload, monkeypatch):
    monkeypatch.setattr("onnxship.publish.destinations.bucket.PART_BYTES", 5 << 20)
    large = {"onnx/model.onnx_data": os.urandom(6 << 20).hex()}
    upload("a", **large)
    assert sum("partNumber" in request for request in place.requests) == 3
    place.requests.clear()
    assert not upload("a", **large).changed
    assert not [it for it in place.requests if it.startswith("GET") and ".onnx" in it]
    assert place.live_files()["onnx/model.onnx_data"].decode() == large["onnx/model.onnx_data"]


@on_a_bucket
def test_wrong_keys_a_missing_bucket_and_a_server_that_is_down_each_name_the_fix(place, upload, monkeypatch):
    upload("a")
    with pytest.raises(BadInput, match="has no releases"):
        list_releases("s3://absent/x", 1)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    for work in (lambda: upload("b"), lambda: list_releases(place.name, 1)):
        with pytest.raises(BadInput, match=r"answered 403.*Check the credentials") as refusal:
            work()
        assert "wrong-secret" not in str(refusal.value) and KEY_ID not in str(refusal.value)
    place.change = lambda _: Reply(b"<Error><Code>NoSuchBucket</Code></Error>", 404)
    with pytest.raises(BadInput, match="Create the bucket first"):
        upload("b")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(TransientFault, match="the connection failed"):
        upload("b")


@on_a_bucket
def test_a_night_takes_its_keys_from_a_block_and_leaves_them_nowhere(
    place, server, graded, store, tmp_path, monkeypatch
):
    keys = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    for name in keys:
        monkeypatch.delenv(name)
    catalog = write_catalog(tmp_path, {"tiny": graded.good}, data=str(graded.rows), push=place.name, keep=2)
    with server.secret("onnxship-credentials", keys):
        status, detail = nightly(catalog)["tiny"]

    assert status == "rebuilt" and place.name in detail
    assert place.live_files() == contents(tmp_path / "releases/tiny")
    assert all(request.split()[1].startswith(f"/{BUCKET}") for request in place.requests)
    shown = (server.everything() + detail).encode()
    assert place.stored()[0].encode() in shown
    for text in (shown, *contents(store).values(), *place.live_files().values()):
        assert not any(key.encode() in text for key in (KEY_ID, SECRET_KEY))


@on_both
def test_a_release_is_verified_and_a_new_worker_finds_it_unchanged(place, graded, tmp_path):
    options = {"data": graded.rows, "variants": "fp32", "push": place.name}
    first = night(graded.good, out=tmp_path / "one", **options)
    again = night(graded.good, out=tmp_path / "other", **options)
    assert again.status == "unchanged" and contents(again.folder) == contents(first.folder)
    assert "is sound" in recheck(place.name, first.published.tag)
    place.requests.clear()
    assert night(graded.good, out=tmp_path / "other", **options).status == "unchanged"
    assert not [it for it in place.requests if it.startswith("GET") and it.endswith(FP32)]


@in_mlflow
def test_mlflow_runs_a_version_from_raw_input_without_onnxship(place, graded, mlflow_home, tmp_path):
    options = {"data": graded.rows, "variants": "fp32", "push": place.name}
    first, second = (night(it, out=tmp_path / it.name, **options) for it in (graded.good, graded.sharper))
    python = mlflow_home / "env/bin/python"
    needs = place.client.download_artifacts(place.live_version().run_id, "model/requirements.txt", tmp_path)
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-qp", python, "-r", needs], check=True)
    command = [python, "-I", "-c", CONSUMER, place.name]

    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)

    assert done.returncode == 0, done.stderr
    answers, earlier, ranked = json.loads(done.stdout.splitlines()[-1])
    old, new = (load_predict(it.folder).Model(it.folder) for it in (first, second))
    texts = ["the train was late", "a fine film"]
    assert answers == [[list(map(pytest.approx, it)) for it in new(texts)]] * 4
    assert ranked == [pytest.approx(answers[0][0][0])]
    assert earlier == list(map(pytest.approx, old(texts[0]))) and earlier != answers[0][0]
    assert second.published.url == f"{place.url}/#/models/{place.model.replace(' ', '%20')}/versions/2"
    metrics = place.client.get_run(place.live_version().run_id).data.metrics
    verdict = second.manifest.verdicts[0]
    assert metrics[verdict.figures[0].name] == verdict.figures[0].value and metrics["accuracy"] == 1
    assert (metrics["model/fp32/size_bytes"], metrics["p50_ms"]) == (
        verdict.size_bytes,
        verdict.timing.p50_ms,
    )


@in_mlflow
def test_a_version_without_a_predictor_takes_tensors(place, graded, mlflow_home, tmp_path):
    release = night(graded.good, data=graded.rows, variants="fp32", out=tmp_path / "out")
    expected = load_predict(release.folder).Model(release.folder).outputs("the train")["logits"]
    tensors = load_predict(release.folder).Model(release.folder).encode("the train")
    del release.manifest.files["predict.py"]
    (release.folder / "onnxship.json").write_text(release.manifest.model_dump_json())
    upload_release(release.folder, place.name, message="Release")
    given = {name: it.tolist() for name, it in tensors.items()}
    model = f"mlflow.pyfunc.load_model('{place.name}@live')"
    program = f"import mlflow; print({model}.predict({given})['logits'].tolist())"

    printed = subprocess.check_output(
        [mlflow_home / "env/bin/python", "-I", "-c", program], cwd=tmp_path, text=True
    )

    assert json.loads(printed.splitlines()[-1])[0] == pytest.approx(expected[0].tolist())


@in_mlflow
def test_keep_spares_a_version_that_was_copied_to_another_model(place, upload, tmp_path):
    list(map(upload, "abc"))
    place.client.copy_model_version(f"models:/{place.model}/1", f"{place.model}-production")

    upload_release(small_release(tmp_path, "d"), place.name, message="d", keep=1)

    assert place.stored() == ["1", "3", "4"]


@in_mlflow
def test_what_people_do_in_mlflow_is_respected(place, upload, tmp_path):
    a, _, _ = map(upload, "abc")
    client, model = place.client, place.model
    client.set_registered_model_alias(model, "staging", "2")
    theirs = client.create_model_version(model, "s3://models/theirs")
    client.set_registered_model_alias(model, "live", "1")
    assert [it.tag for it in list_releases(place.name, 9) if it.live] == [a.tag]

    upload_release(small_release(tmp_path, "d"), place.name, message="d", keep=1)
    assert place.stored() == ["1", "2", theirs.version, "5"]

    client.set_registered_model_alias(model, "live", theirs.version)
    with pytest.raises(BadInput, match="version 4, which is not onnxship's"):
        upload("e")


@in_mlflow
def test_mlflows_login_is_used_and_never_shown(place, upload, monkeypatch, capfd):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "s3cr3t")
    for status, kind, cause in (
        (401, BadInput, "Check MLFLOW_TRACKING_TOKEN"),
        (503, TransientFault, "run again"),
    ):
        place.change = lambda headers, status=status: Reply(headers["Authorization"].encode(), status)
        with pytest.raises(kind, match=cause) as fault:
            upload("a")
        assert "s3cr3t" not in str(fault.value)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", place.url.replace("//", "//me:s3cr3t@"))
    with pytest.raises(BadInput, match="has a password in it") as fault:
        upload("a")
    assert "s3cr3t" not in str(fault.value) + "".join(capfd.readouterr())
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    with pytest.raises(BadInput, match="set MLFLOW_TRACKING_URI"):
        upload("a")
