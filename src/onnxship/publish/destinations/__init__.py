"""The places that keep releases, one a file. Each imports its library only when it is opened."""

from collections.abc import Iterator
from contextlib import contextmanager

from onnxship.publish.destination import READ, Destination


@contextmanager
def open_destination(
    name: str, verb: str = READ, *, public: bool = False, pull_request: bool = False
) -> Iterator[Destination]:
    """`name` is what `--push` takes. `verb` says what for, as in "publish to". The options are the Hub's."""
    from onnxship.publish.destinations.hub import HubRepo

    destination = HubRepo(name, public=public, pull_request=pull_request)
    with destination.session(verb):
        yield destination
