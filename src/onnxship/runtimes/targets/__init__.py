"""The choices of `--target`, one a file. The command line imports all, so none may import a runtime early."""

from onnxship.core.subclasses import subclasses_in
from onnxship.runtimes.target import Target

TARGETS: dict[str, type[Target]] = {kind.name: kind for kind in subclasses_in(__name__, Target)}
