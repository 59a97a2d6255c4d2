"""`--keep N`: delete all but the last releases."""

from onnxship.core.errors import OnnxshipError
from onnxship.publish.destination import Destination
from onnxship.publish.destinations import open_destination
from onnxship.publish.rollback import previous_release


def keep_last(name: str, count: int) -> list[str]:
    """Gives a warning in place of an error: the release is live, and the next one tries again."""
    try:
        with open_destination(name, "delete old releases of") as destination:
            destination.delete(_surplus(destination, count))
    except OnnxshipError as error:
        return [f"Old releases are still there. {error}"]
    return []


def _surplus(destination: Destination, count: int) -> set[str]:
    """The last ones are those that were live most recently.

    Beyond them stay the live one's predecessor, which a server may still be loading, the one that a rollback
    would restore, and the held ones, whose test vectors tell their models.
    """
    versions = list(dict.fromkeys(move.version for move in destination.log))
    if not (old := set(versions[max(count, 2) :])):
        return old
    previous = previous_release(destination)
    return old - {previous and previous.version, *(hold.commit for hold in destination.holds.holds)}
