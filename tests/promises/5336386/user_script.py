"""Every name, argument and flag that the docs of 5336386 promise. It must pass as it is, so never edit it.

`names` exports nothing. `runs` needs the files of `inputs.py`, a Hub and a server with the deployments.
`Graph` and `Metric` are exported with all their arguments by the factory among those files.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import onnxship
from onnxship import (
    BadInput,
    ExportFailed,
    GateRefused,
    Graph,
    HandedOff,
    Metric,
    OnnxshipError,
    OutsideFault,
    Release,
    ship,
)

ABSENT = "./absent/model"
OPTIONS = {
    "task": "text-classification",
    "base": "./absent/base",
    "processor": "./absent/tokenizer",
    "trust_remote_code": True,
    "trust_pickle": True,
    "data": "dev.jsonl",
    "columns": {"text": "body"},
    "max_samples": 200,
    "seed": 1,
    "variants": "fp32,optimized,fp16,int8,q4",
    "budget": {"agreement": 0.99, "q4.agreement": 0.9},
    "goal": "size",
    "batch": "8x32",
    "search_seconds": 10,
    "target": "server",
    "oldest_runtime": "1.22",
    "max_size": 100,
    "provider": "CPU",
    "copy_to": "app",
    "out": "out",
    "name": "mood",
    "opset": 18,
    "max_length": 32,
    "metadata": {"team": "search"},
    "share_rows": 1,
    "push": "acme/mood",
    "public": True,
    "pull_request": True,
    "allow": "inputs,outputs,labels,variants,metric,held",
    "publish_upgrades": True,
    "threads": 1,
    "timeout": 600,
    "force": True,
}
OTHER_OPTIONS = [
    {"revision": "main", "goal": "latency", "target": "web"},
    {"part": "embeddings", "target": "android"},
    {"factory": "factory.py:build"},
    {"preprocess": "encode.py:preprocess", "include": ["vocab.txt"]},
]
FORM = {
    "data": "data/texts.jsonl",
    "out": "mood",
    "task": "text-classification",
    "revision": "main",
    "variants": "fp32",
    "budget": {"agreement": 0.99},
    "opset": 17,
    "push": "acme/handed",
    "public": True,
    "allow": "labels",
    "force": True,
}
TASKS = [
    "text-classification",
    "token-classification",
    "fill-mask",
    "question-answering",
    "feature-extraction",
    "audio-classification",
    "automatic-speech-recognition",
    "image-classification",
    "image-feature-extraction",
    "text-generation",
    "text2text-generation",
]
SHOWN_DEFAULTS = {
    "run": {"--timeout": "3600", "--opset": "18", "--max-samples": "1000", "--search-seconds": "300"},
    "releases": {"--last": "30"},
    "serve": {"--port": "4200"},
    "prune": {"--keep": "20GB"},
}


def command(*arguments, code=0):
    line = [sys.executable, "-m", "onnxship", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == code, (arguments, done.stdout, done.stderr)
    return done.stdout if code == 0 or "--json" in arguments else done.stderr


def flags(options):
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, dict):
            yield from (f"{flag}={key}={inner}" for key, inner in value.items())
        else:
            yield from (f"{flag}={item}" for item in (value if isinstance(value, list) else [value]))


def raised(kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind as error:
        return error
    raise AssertionError(f"{function} did not raise {kind}")


def names():
    for kind, code in {ExportFailed: 1, GateRefused: 1, BadInput: 2, OutsideFault: 3}.items():
        assert issubclass(kind, OnnxshipError) and kind.exit_code == code

    metric = Metric("error", min)
    assert (metric.against, metric.higher_is_better, metric.limit) == ("fp32", True, None)
    metric = Metric(name="hit", score=min, against="labels", higher_is_better=False, limit=0.5)
    Graph(name="first", module=None, outputs=["y"], samples=[], axes={}, metrics=[metric], labels=[])
    Graph(name="second", module=None, outputs=["z"], variants=["fp32"], after="first", feed=min, report={})

    # The source is looked for only once every option has been accepted.
    error = raised(BadInput, ship, source=ABSENT, tokenizer=None, deployment=None, **OPTIONS)
    assert "There is no folder" in str(error), error
    printed = json.loads(command("run", ABSENT, "--json", *flags(OPTIONS), code=2))
    assert printed == {"status": "failed", "exit_code": 2, "error": str(error)}, printed

    # The callback checks its options when it is made. An unknown flag is reported before a bad value.
    for options in (OPTIONS, *OTHER_OPTIONS):
        callback = onnxship.ShipCallback(tokenizer=None, **options)
        assert callback.result is None and callback.error is None
    onnxship.ShipCallback(deployment="ship-model/on-demand", **FORM)
    raised(BadInput, onnxship.ShipCallback, varients="int8")
    others = [flag for options in OTHER_OPTIONS for flag in flags(options)]
    assert "for timeout" in command("run", ABSENT, *others, "--timeout=0", code=2)

    assert "Wrote models.yaml" in command("init")
    night = ["--catalog", "models.yaml", "--force", "--json", "--models", "sentiment", "ner"]
    assert "has no model 'ner'" in json.loads(command("nightly", *night, code=2))["error"]
    assert "onnxship init" in command("serve", "--catalog", "absent.yaml", "--port", 4201, code=2)
    assert "applies to Hub repos" in command("verify", ".", "--revision", "main", code=2)
    assert "readable Hub repo" in command("releases", "acme/absent", "--last", 2, "--json", code=2)
    assert "readable Hub repo" in command("rollback", "acme/absent", "--to", "main", code=2)
    assert "is not a size" in command("prune", "--keep", "much", code=2)

    for name, defaults in SHOWN_DEFAULTS.items():
        described = {
            it.split()[0]: " ".join(it.split()) for it in re.split(r"\n  (?=-)", command(name, "--help"))
        }
        for flag, default in defaults.items():
            assert f"Default: {default}." in described[flag], described[flag]


def runs():
    source = "checkpoints/classifier"
    options = {"data": "data/labelled.csv", "columns": {"text": "body"}, "threads": 1, "search_seconds": 5}
    kept = options | {"variants": "fp32", "name": "mood", "out": "out", "push": "acme/mood", "copy_to": "app"}

    release = ship(source, **kept)
    assert isinstance(release, Release) and release.status == "released"
    assert (release.reasons, release.warnings) == (["new"], [])
    assert release.folder == Path("out").resolve() and release.report.is_file()
    assert release.recommended == release.folder / "onnx/mood.onnx"
    assert release.recommended.read_bytes() == Path("app/mood.onnx").read_bytes()
    published, manifest = release.published, release.manifest
    assert published.repo == "acme/mood" and published.changed and published.commit in published.url
    assert (manifest.format_version, manifest.task, manifest.source.license) == (1, TASKS[0], "mit")
    for name in ("README.md", "report.html", "test_vectors.json", "config.json", "onnx/mood.onnx"):
        assert name in manifest.files and (release.folder / name).is_file()
    keys = (
        "format_version created task max_length metadata source settings fingerprints libraries evidence "
        "graphs recommended notes untested machine durations files"
    )
    written = json.loads((release.folder / "onnxship.json").read_text())
    assert all(key in written and hasattr(manifest, key) for key in keys.split())

    again = json.loads(command("run", source, "--json", *flags(kept)))
    assert (again["status"], again["published"]["tag"]) == ("unchanged", published.tag)
    assert again.keys() >= {"folder", "recommended", "manifest", "reasons", "warnings", "report"}

    command("verify", "out")
    command("verify", "acme/mood", "--revision", published.tag)
    (listed,) = json.loads(command("releases", "acme/mood", "--last", 5, "--json"))
    assert (listed["tag"], listed["live"], listed["held"]) == (published.tag, True, False)
    assert published.tag in command("rollback", "acme/mood", "--to", published.tag)
    Path("out/config.json").write_text("{}")
    command("verify", "out", code=1)

    strict = {"variants": ["fp32", "int8"], "budget": {"relative_error": 0}, "out": "refused"}
    refused = raised(GateRefused, ship, Path(source), **options, **strict)
    assert [(it.variant, it.passed) for it in refused.verdicts] == [("fp32", True), ("int8", False)]
    unknown = str(raised(BadInput, ship, source, task="?"))
    assert all(task in unknown for task in TASKS), unknown

    night = command("nightly", "--catalog", "models.yaml", "--force", "--json", "--models", "factory")
    assert json.loads(night) == [{"model": "factory", "status": "rebuilt", "detail": "Reason: new."}]
    graphs = json.loads(Path("releases/factory/onnxship.json").read_text())["graphs"]
    assert graphs[0]["report"] == {"owner": "search team"} and graphs[1]["after"] == "first"
    assert "hit" in {figure["name"] for figure in graphs[0]["variants"][0]["figures"]}
    assert "Freed" in command("prune", "--keep", "20GB")

    hand_off(source)


def hand_off(source):
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(source)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    run = ship(model, tokenizer, deployment="ship-model/on-demand", **FORM)
    assert isinstance(run, HandedOff) and str(run.flow_run_id) in run.url

    shipping = onnxship.ShipCallback(tokenizer=tokenizer, deployment="ship-model/on-demand", out="trained")
    arguments = transformers.TrainingArguments("trained", max_steps=1, use_cpu=True, report_to=[])
    rows = [{**tokenizer("the film was good"), "label": 1}]
    transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[shipping]).train()
    assert shipping.error is None and isinstance(shipping.result, HandedOff)


if __name__ == "__main__":
    {"names": names, "runs": runs}[sys.argv[1]]()
