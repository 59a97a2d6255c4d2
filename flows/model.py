"""The per-model flow."""

from prefect import flow

from onnxship.release.assembly import Results, staged_release
from onnxship.release.result import Release
from onnxship.settings import Settings
from onnxship.tasks.artifacts import show_release, tracked
from onnxship.tasks.benchmark import benchmark
from onnxship.tasks.export import export
from onnxship.tasks.graph_optimize import graph_optimize
from onnxship.tasks.hub_upload import hub_upload
from onnxship.tasks.isolation import sharing_a_child
from onnxship.tasks.load_checkpoint import load_checkpoint
from onnxship.tasks.quantize import quantize
from onnxship.tasks.verify import verify

FLOW_NAME = "ship-model"


@flow(name=FLOW_NAME, flow_run_name="{settings.label}", persist_result=False)
def release_model(settings: Settings) -> Release:
    """Take one checkpoint to a verified ONNX release."""
    with tracked(settings), sharing_a_child():
        checkpoint = load_checkpoint(settings)
        exported = export(checkpoint, settings)
        optimized = graph_optimize(exported, settings)
        candidates = quantize(exported, optimized, settings)
        verified = verify(exported, optimized, candidates, settings)
        timed = benchmark(checkpoint, exported, verified, settings)

        results = Results(checkpoint, exported, optimized, candidates, verified, timed)
        with staged_release(results, settings) as staged:
            published = hub_upload(staged.folder, checkpoint.source, settings) if settings.push else None
        release = staged.release(published)
        show_release(release, settings)
        return release
