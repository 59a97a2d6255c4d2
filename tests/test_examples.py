"""The examples, run as their READMEs say."""

import json
import re

import pytest

from onnxship.core.markdown import as_text
from onnxship.status.board import Board
from support.hub import WRITE_TOKEN
from support.nights import copy_example, night, nightly, onnxship, retrain
from support.prefect_server import wait_for

ENGLISH, PHONEMES = "facebook/wav2vec2-base-960h", "facebook/wav2vec2-lv-60-espeak-cv-ft"


@pytest.mark.slow
def test_speech_models_stay_published_over_three_nights(server, hub, tiny, copy_of, tmp_path):
    """The stand-in serves tiny models under the catalog's names. A third entry is broken."""
    catalog = copy_example("speech_to_hub", tmp_path) / "models.yaml"
    text = catalog.read_text().replace("your-namespace", "acme")
    catalog.write_text(text.replace("  phonemes:", "  broken: {source: ./absent}\n  phonemes:"))
    older = night(tiny("transcriber"), out=tmp_path / "older", push="acme/english-onnx", variants="fp32")
    english = hub.repos["acme/english-onnx"]
    first_files = english.files()
    hub.seed(ENGLISH, retrain(copy_of("transcriber"), "lm_head.weight"), private=False)
    hub.seed(PHONEMES, tiny("phoneme_transcriber"), private=False)
    earlier = server.events("onnxship.nightly.failed")

    first = nightly(catalog, code=1)

    phonemes = hub.repos["acme/phonemes-onnx"]
    assert [status for status, _ in first.values()] == ["rebuilt", "failed", "rebuilt"]
    assert first["english"][1].startswith(
        "Reason: weights, settings. Published: acme/english-onnx at release-"
    )
    assert phonemes.private and {"model.onnx", "onnx/model_optimized.onnx", "vocab.json"} < set(
        phonemes.files()
    )
    (run,) = wait_for(lambda: [it for it in server.events("onnxship.nightly.failed") if it not in earlier])
    assert "There is no folder" in run["payload"]["failed"]["broken"]
    run = server.get(run["resource"]["prefect.resource.id"].replace("prefect.flow-run.", "flow_runs/"))
    summary = json.loads(server.artifacts(run)["nightly-summary"]["data"])
    assert run["state_type"] == "FAILED" and [(row["Result"], row["Detail"]) for row in summary] == [
        (status, as_text(detail)) for status, detail in first.values()
    ]
    assert [sub["state_type"] for sub in server.subflows(run)] == ["COMPLETED", "FAILED", "COMPLETED"]
    assert (
        "**broken**: The last night failed: There is no folder"
        in server.artifacts(run)["what-is-live"]["data"]
    )
    page = Board(catalog).page.read_text()
    assert "1 of 3 models needs a person" in page and all(tag in page for tag in english.tags)

    # From here on, a new worker: an empty store, no release folders, and the token in a Secret block.
    elsewhere = tmp_path / "models.yaml"
    elsewhere.write_text(catalog.read_text())
    worker = {"ONNXSHIP_HOME": tmp_path / "empty", "HF_TOKEN": ""}
    with server.secret("onnxship-hub-token", WRITE_TOKEN):
        second = nightly(elsewhere, "--models", "english", "phonemes", **worker)
        assert [status for status, _ in second.values()] == ["unchanged", "unchanged"]
        assert (len(english.commits), len(phonemes.commits)) == (2, 1)

        assert older.published.tag in onnxship("rollback", "acme/english-onnx").stdout
        assert re.search(
            rf"(?s)held.*{older.published.tag} +live", onnxship("releases", "acme/english-onnx").stdout
        )
        assert "is sound" in onnxship("verify", "acme/english-onnx").stdout
        assert nightly(elsewhere, "--models", "english", **worker)["english"][0] == "held"

    (page,) = (path.read_text() for path in tmp_path.glob("empty/reports/status/*/index.html"))
    assert "was rolled back" in page and ">held, " in page and ">unchanged, " in page
    assert len(english.commits) == 3 and first_files.items() <= english.files().items()
    assert not (tmp_path / "empty/store/export").exists()
    assert WRITE_TOKEN not in server.everything()
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in written if WRITE_TOKEN.encode() in path.read_bytes()]
