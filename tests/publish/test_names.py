"""What `--push` takes, as users type it."""

import sys
from pathlib import Path

import pytest

from onnxship.catalog.entries import read_catalog
from onnxship.core.credentials import not_in_environment, quoted
from onnxship.core.errors import BadInput
from onnxship.publish.history import list_releases
from onnxship.settings import Settings
from onnxship.settings.destination import kind_of, parse_destination
from support.nights import onnxship

SECRET = "s3cr3t"
WITH_A_SECRET = [
    f"s3://key:{SECRET}@models/name",
    f"s3://key:with/{SECRET}@models/name",
    f"s3://{SECRET}@models",
    f"az://models/name?sig={SECRET}",
    f"abfss://models@acme.dfs.core.windows.net/name?sig={SECRET}",
    f"https://me:{SECRET}@mlflow.example/name",
    f"me:{SECRET}@files.example:models",
]


def settings(**options):
    return Settings.parse({"source": "acme/sentiment", **options})


@pytest.mark.parametrize(
    ("typed", "kind", "name"),
    [
        ("acme/model", "hub", "acme/model"),
        ("./acme/model/", "folder", "{here}/acme/model"),
        (Path("acme/model"), "folder", "{here}/acme/model"),
        ("~/shipped", "folder", "{here}/home/shipped"),
        (" /srv/our models/x/\n", "folder", "/srv/our models/x"),
        ("FILE:///srv/our%20models/x", "folder", "/srv/our models/x"),
        ("file://localhost/srv/x", "folder", "/srv/x"),
        ("S3://models//Our Team/x/", "bucket", "s3://models/Our Team/x"),
        ("gs://models", "bucket", "gs://models"),
        (
            "abfss://models@acme.dfs.core.windows.net/x",
            "bucket",
            "abfss://models@acme.dfs.core.windows.net/x",
        ),
        ("Models:/our model@live", "mlflow", "models:/our model"),
    ],
)
def test_each_destination_has_one_spelling(typed, kind, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "acme/model").mkdir(parents=True)
    push = settings(push=typed).push
    assert (push, kind_of(push)) == (name.format(here=tmp_path), kind) and settings(push=push).push == push


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(
            ({"push": it}, r"give a folder \(\./shipped")
            for it in ("shipped", "a/b/c", "ftp://a/b", "s3:/a", "")
        ),
        *(({"push": it}, "Windows path") for it in (r"C:\models", r"\\server\share", "file:///C:/models")),
        ({"push": "file://shipped"}, "absolute path after file://"),
        ({"push": "s3://models/../x"}, r"no '\.' or"),
        *(({"push": it}, "name the model alone") for it in ("models:/x@champion", "models:/x/3")),
        ({"push": "./shipped", "public": True}, "for public: only a Hub repo"),
        ({"push": "s3://models/x", "pull_request": True}, "for pull-request: only a Hub repo"),
        ({"push": "acme/x", "keep": 3}, "for keep: acme/x is a Hub repo"),
    ],
)
def test_what_is_no_destination_or_does_not_suit_it_is_refused(options, cause):
    with pytest.raises(BadInput, match=cause):
        settings(**options)


@pytest.mark.parametrize("address", WITH_A_SECRET)
def test_an_address_with_a_secret_is_refused_and_not_shown(address, tmp_path):
    (catalog := tmp_path / "models.yaml").write_text(f"models: {{a: {{source: a/b, push: '{address}'}}}}")
    for read in (
        lambda: settings(push=address),
        lambda: parse_destination(address),
        lambda: read_catalog(catalog),
    ):
        with pytest.raises(BadInput, match="password or a key") as refusal:
            read()
        assert SECRET not in str(refusal.value)


@pytest.mark.slow
def test_no_command_shows_or_logs_such_an_address(tmp_path):
    for command in (["run", "acme/sentiment", "--push"], ["rollback"], ["verify"]):
        done = onnxship(*command, WITH_A_SECRET[0], code=2, cwd=tmp_path, ONNXSHIP_HOME=tmp_path)
        assert (
            "password or a key" in " ".join(done.stderr.split()) and SECRET not in done.stdout + done.stderr
        )
    assert not any(SECRET in path.read_text() for path in tmp_path.rglob("*.log"))


def test_a_librarys_words_are_quoted_without_secrets(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", SECRET)
    words = quoted(f"Bad token {SECRET} for https://me:other@host/path?sig=third here")
    assert words == "Bad token <MLFLOW_TRACKING_TOKEN> for https://host/path here"


def test_a_stored_login_is_used_whole_or_not_at_all(monkeypatch):
    monkeypatch.setattr("os.environ", {"AWS_ACCESS_KEY_ID": "the worker's"})
    stored = {"AWS_SESSION_TOKEN": "stored", "MLFLOW_TRACKING_TOKEN": "stored"}
    assert not_in_environment(stored) == {"MLFLOW_TRACKING_TOKEN": "stored"}


def test_a_catalogs_folders_are_relative_to_it_and_apart(tmp_path):
    catalog = tmp_path / "models.yaml"
    catalog.write_text("defaults: {push: './shipped/{model}', keep: 5}\nmodels: {a: {source: a/b}}")
    assert read_catalog(catalog).entry("a").push == str(tmp_path / "shipped/a")
    catalog.write_text(
        f"models: {{a: {{source: a/b, push: ./x/}}, b: {{source: a/b, push: '{tmp_path.as_uri()}/x'}}}}"
    )
    with pytest.raises(BadInput, match="both have push"):
        read_catalog(catalog)


@pytest.mark.parametrize(
    ("name", "library", "extra"), [("s3://models/x", "obstore", "buckets"), ("models:/x", "mlflow", "mlflow")]
)
def test_a_missing_library_names_its_extra(name, library, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(BadInput, match=rf"needs onnxship's {extra} extra.*\.\[{extra}\]"):
        list_releases(name, 1)
