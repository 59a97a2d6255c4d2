"""`onnxship diff`. It runs a model only for `--data`, and needs no checkpoint."""

from onnxship.core.store import scratch_folder
from onnxship.diff.record import Diff, Side
from onnxship.diff.sides import open_release
from onnxship.diff.topics import caveats, differences
from onnxship.settings import Settings


def diff_releases(first: str, second: str, asked: Settings) -> Diff:
    """`asked` has the options of the data, if there is any."""
    a, b = open_release(first), open_release(second)
    found = Diff(
        a=Side(name=a.name, manifest=a.manifest),
        b=Side(name=b.name, manifest=b.manifest),
        differences=list(differences(a, b)),
        notes=list(caveats(a, b)),
    )
    if asked.data:
        from onnxship.diff.rows import changed_rows

        with scratch_folder() as scratch:
            found.rows = changed_rows(a, b, asked, scratch)
    return found
