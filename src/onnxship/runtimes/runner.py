"""What the search, the gate and the benchmark know of a runtime."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Protocol, runtime_checkable

from onnxship.core import clock
from onnxship.core.manifest import Runtime
from onnxship.core.tensors import Model, Tensors
from onnxship.runtimes.consumer import Consumer


@runtime_checkable
class Generating(Protocol):
    """An open decoder whose runtime has a decoding loop of its own. The gate checks that loop too."""

    pad_token: int | None
    """What it is told to drop from a prompt."""

    def __call__(self, inputs: Tensors) -> Tensors:
        """The graph's own outputs."""

    def generate(self, prompt: list[int], most: int) -> list[int]:
        """The tokens that its greedy search picks after `prompt`, with the one that ends the text."""


class Runner(ABC):
    """A runner is pickled and sent to other processes, so it imports its library only when it is used."""

    optional: ClassVar[bool] = False
    """Whether a run goes on without it where it cannot be set up, unless it was named or lacks its extra."""
    emulates_cpu: ClassVar[bool] = False
    """Such a runner gets a spot check even if it was named, and no target requires it until it is set up."""
    spared: ClassVar[tuple[str, ...]] = ()
    """The groups of the gate's cases that would show nothing new there."""
    comparing_seconds: ClassVar[float] = 1.5
    """How long the search may time a candidate on one input. A noisy clock needs longer."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What messages and tables call it."""

    @property
    def key(self) -> str:
        """What `--runner` calls it."""
        return self.name

    @property
    def rounds_floats(self) -> bool:
        """Whether it computes fp32 in half precision here. An exact file is then held to int8's budget."""
        return False

    @property
    def consumer(self) -> Consumer | None:
        """The library that comes with it, and that loads a whole release."""
        return None

    def fetch(self) -> None:  # noqa: B027
        """Download what it needs, unless that is cached. Raises `BadInput` if that fails."""

    def set_up(self) -> None:
        """For `onnxship setup`: `fetch`, and also what a run would not install or repair by itself."""
        self.fetch()

    def prepare(self) -> None:
        """Import the library, and raise `BadInput` if it cannot run here. No benchmark counts this time."""
        self.describe()

    def describe(self) -> Runtime:
        """What the manifest says of it. It may raise as `prepare` does."""
        return Runtime(runner=self.key, name=self.name)

    @abstractmethod
    def open(self, path: Path, *, brief: bool = False) -> Model:
        """The ONNX file, ready to answer. It must bind inputs by name, and ignore those that it lacks.

        `brief` says that few runs will follow, so that loading quickly matters more than running quickly.
        """

    @property
    def scorer(self) -> "Runner":
        """Where the search measures its candidates' errors. A slow runtime names a quicker one like it."""
        return self

    def open_for_comparing(self, path: Path) -> Model:
        """The file, run so that `work_seconds` tells its cost however busy the machine is."""
        return self.open(path)

    def work_seconds(self) -> float:
        """The clock by which the search compares files."""
        return clock.model_seconds()
