from pathlib import Path

from onnxship.hub.published import Published
from onnxship.manifest import Source
from onnxship.settings import Settings
from onnxship.steps import hub_upload as step
from onnxship.tasks.isolation import isolated, step_task


@step_task("hub-upload")
def hub_upload(folder: Path, source: Source, settings: Settings) -> Published:
    """Publish the release as one commit. A second try never makes a second commit."""
    return isolated(step.hub_upload, folder, source, settings=settings)
