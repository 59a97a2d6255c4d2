"""The per-model flow behind a flat form, for deployments.

Whoever can reach the server can fill the form in, so it takes no token, runs no code that comes with a
checkpoint, and writes only under the worker's output root.
"""

from contextlib import nullcontext
from pathlib import Path

from prefect import flow
from prefect.runtime import flow_run

from onnxship.core.errors import BadInput
from onnxship.core.home import output_root
from onnxship.core.prune import bounded_store
from onnxship.flows.model import FLOW_NAME, release_model
from onnxship.release.default_folder import default_folder
from onnxship.release.result import Release
from onnxship.settings import Settings
from onnxship.settings.base import split_names
from onnxship.settings.source import label_of


@flow(
    name=FLOW_NAME,
    flow_run_name=lambda: label_of(flow_run.parameters["source"].strip()),
    persist_result=False,
)
def ship_model(
    source: str,
    data: str = "",
    out: str = "",
    task: str = "",
    revision: str = "",
    variants: str = "",
    budget: str = "",
    opset: int = Settings.model_fields["opset"].default,
    push: str = "",
    public: bool = False,
    allow: str = "",
    force: bool = False,
) -> Release:
    """Take one checkpoint to a verified ONNX release.

    Args:
        source: A Hub model id, or the absolute path of a checkpoint folder on the worker.
        data: The absolute path of a file or folder with real samples. Without it the evidence is weak.
        out: The release's folder under the worker's output root. Default: the model's name.
        task: A Hub pipeline tag. Default: detected from the checkpoint.
        revision: A branch, tag or commit of a Hub source.
        variants: Files that must all pass, as in fp32,int8. Default: fp32, and int8 if it passes.
        budget: Changed limits of the gate, as in agreement=0.99,metric_drop=0.005.
        opset: The ONNX opset to write.
        push: Publish to this Hub repo, given as namespace/name. Default: do not publish.
        public: Publish to a public repo, and not a private one.
        allow: Publish despite these changes: inputs, outputs, labels, variants, metric, held.
        force: Redo every step, whatever the store holds.
    """
    # The form's boxes take several lines, and a pasted path often ends in one.
    source, out = source.strip(), out.strip()
    optional = {"data": data, "task": task, "revision": revision, "variants": variants, "push": push}
    settings = Settings.parse(
        {
            "source": source,
            "budget": split_names(budget),
            "opset": opset,
            "public": public,
            "allow": allow,
            "force": force,
            **{name: value.strip() for name, value in optional.items() if value.strip()},
        }
    )
    place = nullcontext(Path(out)) if out else default_folder(output_root(), settings.source)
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
