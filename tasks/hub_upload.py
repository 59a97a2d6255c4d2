from pathlib import Path

from onnxship.hub.published import Published
from onnxship.publish import step
from onnxship.settings import Settings
from onnxship.tasks.isolation import isolated, step_task


@step_task("hub-upload")
def hub_upload(folder: Path, settings: Settings) -> Published:
    """Compare with the live release, then publish as one commit. A second try never makes a second one."""
    return isolated(step.hub_upload, folder, settings=settings)
