"""What is live at the destination when a run ends. A run that fails may have published all the same."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from onnxship.core import progress
from onnxship.core.child import Child
from onnxship.core.errors import GateRefused, OnnxshipError
from onnxship.core.home import new_log
from onnxship.release.result import Published

UPLOAD = "publish"
SECONDS_TO_ASK = 20


@dataclass
class LastWords:
    place: str | None
    credentials: Callable[[], Mapping[str, str]] = dict
    before: str = ""
    """What was live when the run began, once that is known."""
    published: Published | None = None
    _steps: set[str] = field(default_factory=set)

    @contextmanager
    def on_failure(self) -> Iterator[None]:
        """Add them to whatever ends the block, unless a block inside it has."""
        try:
            with progress.observed(lambda update: self._steps.add(update.step)):
                yield
        except OnnxshipError as error:
            if self.place and not error.live:
                error.may_have_published = UPLOAD in self._steps and not isinstance(error, GateRefused)
                error.live = self._words(self.place, error.may_have_published)
            raise
        except BaseException as error:
            if self.place:
                error.add_note(self._words(self.place, UPLOAD in self._steps))
            raise

    def _words(self, place: str, may_have_published: bool) -> str:
        before = self.before or f"This run changed nothing in {place}."
        if self.published and self.published.pull_request:
            return f"The release went into the pull request {self.published.url}. {before}"
        if self.published:
            return f"The release went live all the same, as {self.published.version}: {self.published.url}"
        if not may_have_published:
            return before
        now = ask_what_is_live(place, self.credentials)
        return before if now == self.before else f"The upload had begun. {now}"


@contextmanager
def telling_of_uploads(destinations: Mapping[str, str | None]) -> Iterator[None]:
    """For a night that ends without its summary. `destinations` has each model's."""
    steps: set[str] = set()
    try:
        with progress.observed(lambda update: steps.add(update.step)):
            yield
    except BaseException as error:
        touched = [place for model, place in destinations.items() if place and f"{model}: {UPLOAD}" in steps]
        for place in touched:
            error.add_note(ask_what_is_live(place))
        if len(touched) < len(list(filter(None, destinations.values()))):
            error.add_note("No other destination was changed." if touched else "No destination was changed.")
        raise


def ask_what_is_live(place: str, credentials: Callable[[], Mapping[str, str]] = dict) -> str:
    """In a child, which has the time limit and the credentials."""
    with suppress(Exception), Child(log=new_log("live"), environment=credentials()) as child:
        return child.call("asking what is live", _look_up, place, timeout=SECONDS_TO_ASK)
    return f"This run could not read what was live in {place}. Ask with `onnxship releases {place}`."


def _look_up(place: str) -> str:
    from onnxship.publish.destinations import open_destination

    with open_destination(place) as destination:
        return destination.live.describe_as_live()
