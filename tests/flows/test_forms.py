"""What someone who can reach the Prefect server can and cannot ask for."""

import pytest
import yaml
from prefect.flows import load_flow_from_entrypoint

from onnxship.api.ship import FIELDS, fill_form
from onnxship.core.errors import BadInput
from onnxship.deployments.project import TEMPLATES, write_project
from onnxship.deployments.serving import read_deployments
from onnxship.flows import on_demand
from onnxship.release.default_folder import default_folder
from onnxship.settings import Settings

ENTRYPOINTS = {
    it["entrypoint"] for it in yaml.safe_load((TEMPLATES / "prefect.yaml").read_text())["deployments"]
}
# A new field has to be added here on purpose: none may name code, a catalog, a token or a place to write.
HARMLESS = {"source", *FIELDS, "models", "model", "repo", "to"}


@pytest.fixture
def submit(monkeypatch, tmp_path):
    """The settings that a filled form runs with."""
    monkeypatch.setenv("ONNXSHIP_OUTPUT_ROOT", str(tmp_path / "root"))
    monkeypatch.setattr(on_demand.release_model, "fn", lambda settings: settings)
    return on_demand.ship_model.fn


@pytest.mark.parametrize("entrypoint", sorted(ENTRYPOINTS))
def test_a_form_is_flat_described_and_harmless(entrypoint):
    fields = load_flow_from_entrypoint(entrypoint).parameters.properties
    assert set(fields) <= HARMLESS
    assert all(
        field["description"] and field["type"] in ("string", "boolean", "integer")
        for field in fields.values()
    )
    assert all("Example: " in it["description"] for it in fields.values() if it["type"] != "boolean")
    assert not {"factory", "preprocess", "include", "copy_to", "trust_remote_code", "trust_pickle"} & HARMLESS


def test_an_untouched_form_publishes_nothing_and_writes_under_the_root(submit, tmp_path):
    changed = submit("lab/model\n", push=" ").model_dump(exclude_defaults=True)
    assert changed == {"source": "lab/model", "out": tmp_path / "root/lab-model"}


@pytest.mark.parametrize("out", ["../outside", "/etc/elsewhere", ".", "link/inside"])
def test_a_form_cannot_leave_the_root(submit, tmp_path, out):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/link").symlink_to(tmp_path)
    with pytest.raises(BadInput, match="writes only inside"):
        submit("lab/model", out=out)


def test_a_form_refuses_an_address_as_its_folder(submit):
    with pytest.raises(BadInput, match="is an address"):
        submit("lab/model", out="s3://bucket/x")


def test_a_hand_off_fills_the_form_with_the_same_options(submit, tmp_path):
    options = {"variants": ["fp32", "int8"], "budget": {"agreement": 0.975, "metric_drop": 1e-5}, "opset": 17}
    options |= {
        "data": "rows.jsonl",
        "push": "acme/x",
        "public": True,
        "allow": ["labels", "metric"],
        "task": None,
        "target": "web",
        "max_samples": 50,
        "max_length": 64,
        "search_seconds": 0,
    }
    arrived = submit(**fill_form("./model", options | {"out": "team/x"}))
    direct = Settings.parse({"source": "./model", **options, "out": tmp_path / "root/team/x"})
    assert arrived.model_dump() == direct.model_dump()
    assert set(on_demand.ship_model.parameters.properties) == {"source", *FIELDS}
    with pytest.raises(BadInput, match="does not take trust_remote_code"):
        fill_form("./model", {"trust_remote_code": True})


@pytest.mark.parametrize(
    "source",
    [
        "lab/mood@refs/pr/1",
        "hf.co/lab/mood/commit/refs%2Fpr%2F1",
        "https://hf.co/lab/mood/tree/refs%2Fpr%2F1",
    ],
)
def test_a_revision_in_the_source_is_kept_and_does_not_name_the_folder(submit, source, tmp_path):
    expected = {"source": "lab/mood", "revision": "refs/pr/1", "out": tmp_path / "root/mood"}
    for form in ({"source": source}, fill_form(source, {})):
        assert submit(**form).model_dump(exclude_defaults=True) == expected


def test_serve_follows_the_projects_schedule(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [it.full_name for it in read_deployments(None)] == ["ship-model/on-demand", "rollback/rollback"]
    write_project(tmp_path)
    own = tmp_path / "prefect.yaml"
    own.write_text(own.read_text().replace("0 2 * * *", "30 4 * * *"))
    nightly = next(it for it in read_deployments(tmp_path / "models.yaml") if it.name == "nightly")
    assert nightly.schedules[0].schedule.cron == "30 4 * * *" and nightly.concurrency_limit == 1
    own.write_text(own.read_text().replace("30 4 * * *", "nightly"))
    with pytest.raises(BadInput, match=r"prefect\.yaml cannot be served"):
        read_deployments(tmp_path / "models.yaml")


def released(settings):
    settings.out.mkdir(parents=True, exist_ok=True)
    return settings.out


def test_a_source_that_released_nothing_keeps_its_folder_only_while_it_runs(submit, tmp_path):
    with default_folder(tmp_path / "root", "mistyped/bert"):
        assert submit("lab/bert").out.name == "lab-bert"
    assert submit("lab/bert").out.name == "bert"


def test_sources_with_one_last_name_keep_separate_folders(submit, tmp_path):
    for lab in ("a", "b"):
        (tmp_path / lab / "bert").mkdir(parents=True)
    sources = ["one/bert", "two/bert@v2", str(tmp_path / "a/bert"), str(tmp_path / "b/bert")]
    for order in (1, -1):
        folders = [released(submit(source)).name for source in sources[::order]]
        assert folders[::order] == ["bert", "two-bert", "a-bert", "b-bert"]
