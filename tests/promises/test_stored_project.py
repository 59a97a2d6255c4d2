"""A project of an earlier release, from the text files that it wrote. `test_upgrade.py` runs its code."""

import json
import shutil

import pytest
import yaml
from promises.inputs import write, write_project
from promises.released import FOLDER, RELEASED, deployments_of, keeps, run_script

from onnxship.core.store import library_versions, own_code
from support.nights import nightly, onnxship

pytestmark = pytest.mark.parametrize("commit", RELEASED)


def read(path):
    return json.loads(path.read_text())


def manifest_with(ingredients, stored):
    """A release without files, from this code and these libraries, so only fingerprints can differ."""
    manifest = read(stored / "formats/onnxship-labelled.json")
    libraries = library_versions()
    return json.dumps(manifest | ingredients | {"libraries": libraries, "gate": own_code(), "files": {}})


def test_a_night_finds_every_model_unchanged_or_held(commit, server, hub, tmp_path):
    stored = FOLDER / commit
    catalog, expected = write_project(tmp_path, stored), {}
    entries = yaml.safe_load(catalog.read_text())["models"]
    for name, ingredients in read(stored / "ingredients.json").items():
        files, holds = {"onnxship.json": manifest_with(ingredients, stored)}, stored / f"holds/{name}.json"
        expected[name] = "held" if holds.exists() else "unchanged"
        if holds.exists():
            files["onnxship-holds.json"] = holds.read_text()
        if repo := entries[name].get("push"):
            hub.seed(repo, files)
        else:
            write(tmp_path / "releases" / name / "onnxship.json", files["onnxship.json"])

    results = nightly(catalog)

    assert {name: status for name, (status, _) in results.items()} == expected, results
    assert [len(repo.commits) for repo in hub.repos.values()] == [1] * len(hub.repos)


def test_the_deployments_load_and_take_the_same_parameters(commit):
    now = deployments_of(FOLDER / commit / "init/prefect.yaml")
    for name, parameters in read(FOLDER / commit / "deployments.json").items():
        assert {key: now[name].get(key) for key in parameters} == parameters
        assert all("default" in now[name][added] for added in now[name].keys() - parameters.keys())


def test_init_keeps_the_project_and_every_key_of_its_schema(commit, tmp_path):
    stored = FOLDER / commit / "init"
    project = shutil.copytree(stored, tmp_path / "project")

    assert "none of onnxship's deployments" not in onnxship("init", cwd=project).stdout

    for name in ("models.yaml", "prefect.yaml"):
        assert (project / name).read_bytes() == (stored / name).read_bytes()
    before, now = (
        read(it / "models.schema.json")["$defs"]["options"]["properties"] for it in (stored, project)
    )
    defaults = {key: {"default": it["default"]} if "default" in it else {} for key, it in before.items()}
    assert keeps(now, defaults)
    refusal = onnxship("nightly", "--models", "sentimnet", cwd=project, code=2).stderr
    assert "Did you mean 'sentiment'?" in refusal


def test_every_name_option_and_flag_of_a_users_script_is_accepted(commit, hub, tmp_path):
    run_script(commit, "names", tmp_path)
