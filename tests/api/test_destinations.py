"""Where `ship()` puts a release. The flow is replaced by the steps' plain calls, which share one export."""

import shutil
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import transformers
from prefect.logging import disable_run_logger

import onnxship
from onnxship.api.callback import ShipCallback
from onnxship.catalog.entries import read_catalog
from onnxship.checkpoint.step import load_checkpoint
from onnxship.core.home import home, output_root
from onnxship.core.integrity import read_manifest
from onnxship.flows import entry
from onnxship.release.default_folder import find_default_folder
from onnxship.settings import Settings
from support import checkpoints
from support.steps import Steps, contents


@pytest.fixture(scope="module")
def sample_release(tiny, tmp_path_factory):
    return Steps.of(tiny("classifier"), variants="fp32", out=tmp_path_factory.mktemp("a") / "out").release()


@pytest.fixture
def ship(sample_release, tmp_path, monkeypatch):
    """Gives the name of the folder. Only the manifest is written, with the checkpoint's fingerprints."""

    def run_model(name, function, settings, parent):
        checkpoint = load_checkpoint(settings)
        own = {"source": checkpoint.source, "fingerprints": checkpoint.fingerprints}
        settings.folder.mkdir(parents=True, exist_ok=True)
        manifest = sample_release.manifest.model_copy(update=own)
        (settings.folder / "onnxship.json").write_text(manifest.model_dump_json())
        return sample_release.model_copy(update={"folder": settings.folder, "warnings": []})

    @contextmanager
    def flow_process(label, environment):
        yield SimpleNamespace(call=run_model), None

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(import_module("onnxship.api.ship"), "flow_process", flow_process)
    monkeypatch.setattr(import_module("onnxship.api.ship"), "_preflight", lambda *given: None)
    return lambda *given, **options: onnxship.ship(*given, **options).folder.name


@pytest.fixture
def bert(tiny):
    """`bert(n)` is a live model with weights of its own, and `bert(n, folder)` saves it there."""

    def make(number, folder=None):
        model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny("classifier"))
        model.classifier.bias.data.fill_(number)
        if folder is None:
            return model, checkpoints.tokenizer()
        model.save_pretrained(shutil.copytree(tiny("classifier"), folder, dirs_exist_ok=True))
        return Path(folder)

    return make


def test_a_live_model_replaces_a_release_only_in_a_folder_that_was_named(ship, bert):
    first = ship(*bert(1))
    kept = read_manifest(Path("releases", first))
    others = {ship(*bert(2)), ship(*bert(3)), ship(bert(4, f"lab/{first}"))}
    assert len(others - {first}) == 3 and read_manifest(Path("releases", first)) == kept

    assert ship(*bert(2), out=f"releases/{first}") == first
    assert read_manifest(Path("releases", first)) != kept


def test_a_trainer_replaces_only_the_release_of_its_own_output_folder(ship, bert):
    def train(number, output):
        model, tokenizer = bert(number)
        arguments = SimpleNamespace(output_dir=output, fsdp=None, deepspeed=None)
        (callback := ShipCallback(tokenizer)).on_train_end(
            arguments, transformers.TrainerState(), None, model=model
        )
        return callback.result.folder.name

    assert [train(1, "a/mood"), train(2, "b/mood"), train(3, "a/mood")] == ["mood", "b-mood", "mood"]
    assert ship(bert(4, "b/mood")) == "b-mood"


@pytest.mark.parametrize("lost", ["a", "home"])
def test_a_release_outlives_its_checkpoint_and_the_record_of_its_owner(lost, ship, bert):
    assert ship(bert(1, "a/bert")) == "bert"
    shutil.rmtree(lost)
    assert ship(bert(2, "b/bert")) == "b-bert"


def test_a_checkpoint_keeps_its_folder_when_it_is_retrained_or_moved(ship, bert):
    assert ship(bert(1, "a/bert")) == ship(bert(2, "a/bert")) == "bert"
    assert ship(Path("a").rename("b") / "bert") == ship(bert(3, "b/bert")) == "bert"
    shutil.rmtree("home")
    assert ship(Path("b/bert")) == "bert"


def test_a_folder_goes_to_the_model_that_the_user_puts_there(ship, bert):
    ship(bert(1, "a/bert"))
    ship(bert(2, "b/bert"), out="releases/bert")
    assert [ship(bert(3, "a/bert")), ship(bert(4, "b/bert"))] == ["a-bert", "bert"]

    shutil.copytree("releases/a-bert", "releases/bert", dirs_exist_ok=True)
    assert ship(Path("b/bert")) == "b-bert"


def test_a_catalogs_default_folder_is_not_taken_from_a_single_run(ship, bert, monkeypatch):
    def night(number):
        Path("models.yaml").write_text(f"models:\n  bert: {{source: {bert(number, f'v{number}')}}}\n")
        with disable_run_logger():
            return entry.ship_entry.fn("bert").message

    def release(settings):
        raise onnxship.ExportFailed("It went ahead.")

    monkeypatch.setattr(entry.release_model, "fn", release)
    assert ship(*bert(1)) == "bert"
    assert "which this entry would replace" in night(2)
    ship(bert(2, "v2"), out="releases/bert")
    assert night(3) == "It went ahead."


ADDRESSES = ["s3://bucket/x", Path("gs://bucket"), "dbfs:/x", "me@host:x", "D:\\x", "\\\\nas\\x", "hf.co/a/b"]


@pytest.mark.parametrize("address", ADDRESSES)
@pytest.mark.parametrize("option", ["out", "copy_to", "data", "include"])
def test_an_address_is_not_taken_for_a_folder(option, address):
    with pytest.raises(onnxship.BadInput, match="is an address"):
        Settings.parse({"source": "lab/bert", option: address})


@pytest.mark.parametrize("name", ["runs/12:30/x", "2026-01-01T12:30/x", "bert@v2", "lr:0.1", "/srv/s3:/x"])
def test_a_folder_may_have_a_colon_in_its_name(name):
    assert Settings.parse({"source": "lab/bert", "out": name}).folder == Path(name).resolve()


def test_no_way_in_makes_a_folder_of_an_address(ship, bert, tmp_path, monkeypatch):
    with pytest.raises(onnxship.BadInput, match="is an address"):
        ship(*bert(1), out="s3://bucket/x")
    Path("models.yaml").write_text("models:\n  mood: {source: lab/bert, out: 's3://bucket/{model}'}\n")
    with pytest.raises(onnxship.BadInput, match="is an address"):
        read_catalog(tmp_path / "models.yaml")
    for variable, folder in {"ONNXSHIP_OUTPUT_ROOT": output_root, "ONNXSHIP_HOME": home}.items():
        monkeypatch.setenv(variable, "s3://bucket")
        with pytest.raises(onnxship.BadInput, match=f"{variable} is the address"):
            folder()
    assert not Path("s3:").exists() and list(tmp_path.glob("onnxship-checkpoints/*/*/model.safetensors"))


def test_looking_for_the_default_folder_claims_and_writes_nothing(ship, bert):
    root, first, second = (Path(it).resolve() for it in ("releases", bert(1, "a/bert"), bert(2, "b/bert")))
    assert [find_default_folder(root, str(it)).name for it in (first, second)] == ["bert", "bert"]
    assert not root.exists() and not home().exists()

    ship(first)
    before = contents(Path.cwd())
    assert [find_default_folder(root, str(it)).name for it in (first, second)] == ["bert", "b-bert"]
    assert contents(Path.cwd()) == before and ship(second) == "b-bert"
