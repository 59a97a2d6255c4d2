"""Building the peers' files, each tool in an environment of its own and with its documented defaults."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from measuring import SHARED, installed, measure, optimum_cli, optimum_export, optimum_quantize

OLIVE = ["olive-ai==0.13.0", "requests", "opentelemetry-sdk==1.39.1", *SHARED]
NNCF = ["nncf==3.4.0", "openvino==2026.5.1"]
OPTIMUM_FP32 = "Optimum fp32"


def optimum_files(checkpoint, task, folder, environment):
    """`{name: file, or why there is none}`"""
    cli = optimum_cli(environment)
    optimum_export(cli, checkpoint, task, folder)
    files = {OPTIMUM_FP32: folder / "fp32/model.onnx"}
    for flags in ([], ["--per_channel"]):
        name = " ".join(["Optimum int8", *flags])
        try:
            optimum_quantize(cli, folder, name, *flags)
            files[name] = folder / name / "model_quantized.onnx"
        except RuntimeError as error:
            files[name] = _crashed(error)
    return files


def olive_files(checkpoint, task, folder, environment):
    """Convert, optimize and quantize dynamically. Its optimizer is for text transformers."""
    folder.mkdir(parents=True, exist_ok=True)
    passes = ["OnnxConversion", "OrtTransformersOptimization", "OnnxDynamicQuantization"]
    workflow = {
        "input_model": {"type": "HfModel", "model_path": str(checkpoint), "task": task},
        "passes": {name: {"type": name} for name in passes},
        "cache_dir": str(folder / "cache"),
        "output_dir": str(folder / "int8"),
    }
    (folder / "workflow.json").write_text(json.dumps(workflow))
    try:
        measure(installed(environment, OLIVE, "olive"), "run", "--config", folder / "workflow.json")
    except RuntimeError as error:
        return {"Olive int8": _crashed(error)}
    return {"Olive int8": next((folder / "int8").rglob("*.onnx"), "wrote no file")}


def nncf_file(steps, folder, work):
    """From our fp32 file, calibrated on all of our tuning rows."""
    script, rows = Path(__file__).with_name("nncf_int8.py"), steps.exported.cases("model").paths("tuning")
    python = installed(work / "nncf", NNCF, "ovc").with_name("python")
    measure(python, script, steps.optimized.plain("model"), folder / "nncf.xml", *rows)
    return folder / "nncf.xml"


def published_files(repo):
    return {f"{repo.partition('/')[0]} int8": Path(hf_hub_download(repo, "onnx/model_quantized.onnx"))}


def _crashed(error):
    return f"crashes: {str(error).strip().splitlines()[-1][:80]}"
