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
from onnxship.settings.form import OPEN_TO_FORMS, read_allow

ENTRYPOINTS = {
    it["entrypoint"] for it in yaml.safe_load((TEMPLATES / "prefect.yaml").read_text())["deployments"]
}
# A new field has to be added here on purpose: none may name code, a catalog, a token or a place to write.
HARMLESS = {"source", *FIELDS, "options", "models", "model", "repo", "to"}
CLOSED = {"factory", "preprocess", "include", "copy_to", "trust_remote_code", "trust_pickle", "share_rows"}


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
    assert not CLOSED & {*HARMLESS, *OPEN_TO_FORMS}


def test_an_untouched_form_publishes_nothing_and_writes_under_the_root(submit, tmp_path):
    changed = submit("lab/model\n", push=" ").model_dump(exclude_defaults=True)
    assert changed == {"source": "lab/model", "out": tmp_path / "root/lab-model"}


@pytest.mark.parametrize(
    "typed",
    [
        "agreement=0.97,int8.metric_drop=0.02",
        "agreement = 0.97, int8.metric_drop = 2 %",
        "agreement: 97%\nint8.metric_drop: 0.02\n",
        "budget: {agreement: 0.97, int8.metric_drop: 0.02}",
        "--budget agreement=0.97 --budget int8.metric_drop=0.02",
        " `--budget=agreement = 0.97`, `--budget 'int8.metric_drop=0.02'`",
    ],
)
def test_a_budget_is_read_however_it_is_typed(submit, typed):
    assert submit("lab/model", budget=typed).budget == {"agreement": 0.97, "int8.metric_drop": 0.02}


def test_spaces_around_an_equals_sign_do_not_count_outside_the_form_either():
    settings = Settings.parse({"source": "a/b", "budget": ["agreement = 0.97"], "columns": "text = body"})
    assert (settings.budget, settings.columns) == ({"agreement": 0.97}, {"text": "body"})


@pytest.mark.parametrize(
    ("field", "pasted", "options"),
    [
        ("variants", "--variants fp32,optimized", {"variants": "fp32,optimized"}),
        ("max_samples", "--max-samples 3600", {"max_samples": 3600}),
        ("allow", "--allow labels,metric", {"allow": "labels,metric"}),
        ("budget", "--search-seconds 900", {"search_seconds": 900}),
        (
            "options",
            "--recipe /srv/last release --publish-upgrades",
            {"recipe": "/srv/last release", "publish_upgrades": True},
        ),
        (
            "options",
            "--columns text=a\n--columns label=b --base lab/bert",
            {"columns": {"text": "a", "label": "b"}, "base": "lab/bert"},
        ),
    ],
)
def test_advice_can_be_pasted_into_any_field(submit, field, pasted, options):
    arrived = submit("lab/model", **{field: pasted})
    assert arrived == Settings.parse({"source": "lab/model", "out": arrived.out, **options})


def test_advice_replaces_a_field_and_adds_to_a_budget(submit):
    typed = {"variants": "fp32,q4", "budget": "agreement=0.99,metric_drop=0"}
    arrived = submit("lab/model", **typed, options="--variants fp32,int8 --budget agreement=0.9")
    assert arrived.variants == ("fp32", "int8") and arrived.budget == {"agreement": 0.9, "metric_drop": 0}


@pytest.mark.parametrize("name", sorted(Settings.model_fields.keys() - {"source", *OPEN_TO_FORMS}))
@pytest.mark.parametrize("field", ["options", "budget"])
def test_an_option_that_a_form_does_not_take_is_sent_to_the_catalog(submit, field, name):
    with pytest.raises(BadInput, match=f"an entry with `{name}:` in the catalog"):
        submit("lab/model", **{field: f"--seed 1 --{name.replace('_', '-')} build.py:build"})


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"options": "--colums text=a"}, "Did you mean '--columns'"),
        ({"options": "recipe /srv/a"}, "write flags"),
        ({"options": "--recipe"}, "--recipe needs a value"),
        ({"options": "--out ../outside"}, "writes only inside"),
        ({"budget": "agreement=0,97"}, "write each as NAME=VALUE"),
    ],
)
def test_a_slip_in_the_form_is_named(submit, form, message):
    with pytest.raises(BadInput, match=message):
        submit("lab/model", **form)


def test_the_nightly_form_takes_the_advice_to_allow_and_no_other():
    assert read_allow(" Labels, metric\n") == read_allow("`--allow labels,metric`") == ("labels", "metric")
    with pytest.raises(BadInput, match="Did you mean 'labels'"):
        read_allow("label")
    with pytest.raises(BadInput, match="takes budget only from the catalog"):
        read_allow("--budget agreement=0.97")


@pytest.mark.parametrize("out", ["../outside", "/etc/elsewhere", ".", "link/inside"])
def test_a_form_cannot_leave_the_root(submit, tmp_path, out):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/link").symlink_to(tmp_path)
    with pytest.raises(BadInput, match="writes only inside"):
        submit("lab/model", out=out)
    with pytest.raises(BadInput, match="writes only inside"):
        submit("lab/model", push=out if out.startswith("/") else f"./{out}")


def test_a_form_publishes_to_a_folder_under_the_root_or_to_an_address(submit, tmp_path):
    assert submit("lab/model", push="./shipped/a\n").push == str(tmp_path / "root/shipped/a")
    assert submit("lab/model", push="S3://models/a/").push == "s3://models/a"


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
    assert set(on_demand.ship_model.parameters.properties) == {"source", *FIELDS, "options"}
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
