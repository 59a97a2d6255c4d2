"""The places that keep releases, one a file. Each imports its library only when it is opened."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from onnxship.core.libraries import import_extra
from onnxship.publish.destination import READ, Destination
from onnxship.publish.destinations.folder import Folder
from onnxship.settings.destination import kind_of


@contextmanager
def open_destination(
    name: str, verb: str = READ, *, public: bool = False, pull_request: bool = False
) -> Iterator[Destination]:
    """`name` is spelt as in `Settings.push`. `verb` says what for, as in "publish to".

    The options are the Hub's.
    """
    destination: Destination
    match kind_of(name):
        case "folder":
            destination = Folder(name)
        case "bucket":
            import_extra("obstore", "buckets", name)
            from onnxship.publish.destinations.bucket import Bucket

            destination = Bucket(name)
        case "mlflow":
            os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # The import reads this.
            import_extra("mlflow", "mlflow", name)
            from onnxship.publish.destinations.mlflow import Registry

            destination = Registry(name)
        case "hub":
            from onnxship.publish.destinations.hub import HubRepo

            destination = HubRepo(name, public=public, pull_request=pull_request)
    with destination.session(verb):
        yield destination
