"""The per-model flow behind a flat form, for deployments.

Whoever can reach the server can fill the form in, so it takes no token, runs no code that comes with a
checkpoint, and writes only under the worker's output root.
"""

from pathlib import Path

from prefect import flow
from prefect.runtime import flow_run

from onnxship.core.errors import BadInput
from onnxship.core.home import output_root
from onnxship.core.prune import bounded_store
from onnxship.flows.model import FLOW_NAME, release_model
from onnxship.release.default_folder import default_folder, named_folder
from onnxship.release.result import Release
from onnxship.settings import Settings
from onnxship.settings.destination import kind_of
from onnxship.settings.form import read_form
from onnxship.settings.source import label_of


@flow(
    name=FLOW_NAME,
    flow_run_name=lambda: label_of(flow_run.parameters["source"].strip()),
    persist_result=False,
)
def ship_model(
    source: str,
    data: str = "",
    push: str = "",
    target: str = "",
    variants: str = "",
    budget: str = "",
    out: str = "",
    task: str = "",
    revision: str = "",
    public: bool = False,
    allow: str = "",
    force: bool = False,
    max_samples: str = "",
    max_length: str = "",
    search_seconds: str = "",
    opset: int = Settings.model_fields["opset"].default,
    options: str = "",
) -> Release:
    """Take one checkpoint to a verified ONNX release.

    Args:
        source: The model: a Hugging Face Hub id, or the absolute path of a checkpoint folder on the worker.
            Example: sentence-transformers/all-MiniLM-L6-v2
        data: Real inputs to check the files on, as an absolute path on the worker. A few hundred rows are
            enough. If it is empty, built-in samples stand in, which prove little. Example: /data/dev.jsonl
        push: Where to publish the release: a folder under the worker's output root (./shipped/sentiment), a
            bucket (s3://models/sentiment), a model in MLflow (models:/sentiment) or a Hub repo. If it is
            empty, nothing is published. Example: acme/sentiment-onnx
        target: Where the files will run, and so where they are checked: server, web, android, openvino or
            genai. If it is empty, they are for ONNX Runtime on a server. Example: web
        variants: The precisions that you need. The run fails unless each of them is accurate enough. If it is
            empty, you get fp32, and int8 if that is accurate enough. Example: fp32,int8
        budget: How far a quantized file may differ from PyTorch, where you want other limits than the usual
            ones. This one demands the same answer on 99% of the rows. Example: agreement=0.99
        out: The folder for the release, under the worker's output root. If it is empty, the model's name is
            used. Example: sentiment
        task: What the model does, as the Hub names it. If it is empty, the checkpoint tells.
            Example: text-classification
        revision: A branch, tag or commit of a model on the Hub. If it is empty, main is used. Example: v2.1
        public: Publish to a public Hub repo, and not a private one.
        allow: What should not stop this release. A run that was stopped gives the name in its message.
            Example: labels,outputs
        force: Redo every step, even those whose inputs have not changed.
        max_samples: How many rows of the data to use at most. More give a surer verdict, and take longer.
            Example: 3000
        max_length: The most tokens that a text may have. If it is empty, the model's own limit holds.
            Example: 256
        search_seconds: How long to look for the fastest way to quantize each file. If it is empty,
            five minutes. Example: 900
        opset: The version of ONNX's operators. Lower it only for an old runtime that refuses the files.
            Example: 14
        options: More flags of the command line, such as those that a run advises. They win over the fields
            above. Example: --columns text=review --recipe /srv/releases/sentiment
    """
    filled = read_form(locals())
    settings = Settings.parse(filled)
    if settings.push and kind_of(settings.push) == "folder":
        shipped = Path(filled["push"] if filled["push"].startswith(".") else settings.push)
        settings = settings.model_copy(update={"push": str(_under_output_root(shipped))})
    if "out" in filled:
        place = named_folder(_under_output_root(Path(filled["out"])), settings.source)
    else:
        place = default_folder(output_root(), settings.source)
    with place as folder, bounded_store():
        return release_model.fn(settings.model_copy(update={"out": _under_output_root(folder)}))


def _under_output_root(out: Path) -> Path:
    root = output_root()
    folder = (root / out).resolve()
    if root not in folder.parents:
        raise BadInput(
            f"A deployment writes only inside {root}, and '{out}' is not. Give a folder name, "
            "or set ONNXSHIP_OUTPUT_ROOT on the worker."
        )
    return folder
