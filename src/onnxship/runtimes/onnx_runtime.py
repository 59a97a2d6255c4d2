"""The ONNX Runtime of this environment. Only a release's predictor opens sessions elsewhere."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.libraries import import_extra
from onnxship.core.manifest import Runtime
from onnxship.core.store import library_versions
from onnxship.core.tensors import Array, Model, Tensors
from onnxship.runtimes.runner import Runner

LOCAL = "onnxruntime"
"""This runner's key."""
SUFFIX = "ExecutionProvider"
WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
# Dropping the Identity through which a value is watched can cut that value off from a fused Gemm.
NOT_WHEN_BRIEF = {"ConstantFolding", "EliminateIdentity"}


@dataclass(frozen=True)
class OnnxRuntime(Runner):
    threads: int
    provider: str = "CPU"
    operators: str | None = None
    """The path of a library with more operators."""
    key = LOCAL

    @property
    def name(self) -> str:
        return f"ONNX Runtime on {self.provider}"

    def prepare(self) -> None:
        _installed_provider(self.provider)

    def describe(self) -> Runtime:
        return Runtime(runner=self.key, name=self.name, version=library_versions()["onnxruntime"])

    def open(self, path: Path, *, brief: bool = False) -> Model:
        return Session(path, self.threads, self.provider, brief=brief, operators=self.operators)

    def open_for_comparing(self, path: Path) -> Model:
        """On one thread, which is the caller's own. Several would wait for each other on a busy machine."""
        return Session(path, 1, self.provider)

    def work_seconds(self) -> float:
        """On the CPU, the thread's own time, which stands still while other processes have the core."""
        return time.thread_time() if self.provider.upper() == "CPU" else time.perf_counter()


class Session:
    """A `brief` session serves a few runs. It leaves the weights on disk, neither folded nor packed.

    `changed` is a serialized graph to run in the file's place, on the weights that lie beside the file.
    """

    def __init__(
        self,
        path: Path,
        threads: int,
        provider: str = "CPU",
        *,
        brief: bool = False,
        changed: bytes = b"",
        operators: str | None = None,
    ) -> None:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # An idle session that spins would take cores from the one being timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.disable_prepacking", str(int(brief)))
        if operators:
            options.register_custom_ops_library(operators)
        if changed:
            options.add_session_config_entry(WEIGHTS_FOLDER, str(path.parent))
        provider = _installed_provider(provider)
        elsewhere = provider != f"CPU{SUFFIX}"
        options.add_session_config_entry("session.record_ep_graph_assignment_info", str(int(elsewhere)))
        self._session = ort.InferenceSession(
            changed or path,
            options,
            providers=[provider],
            enable_fallback=False,
            disabled_optimizers=NOT_WHEN_BRIEF if brief else None,
        )
        parts = self._session.get_provider_graph_assignment_info() if elsewhere else ()
        if elsewhere and all(part.ep_name != provider for part in parts):
            raise BadInput(
                f"{provider} took no part of {path.name}, which would run on the CPU alone. "
                "Check its driver and libraries, or leave out --provider."
            )
        self.inputs = [tensor.name for tensor in self._session.get_inputs()]
        self._optional = [tensor.name for tensor in self._session.get_overridable_initializers()]
        self.outputs = [tensor.name for tensor in self._session.get_outputs()]

    def __call__(self, inputs: Mapping[str, Array]) -> Tensors:
        """Bind by name. Inputs that the graph has no use for are dropped."""
        names = [*self.inputs, *filter(inputs.__contains__, self._optional)]
        with progress.running_samples():
            results = self._session.run(self.outputs, {name: inputs[name] for name in names})
        return dict(zip(self.outputs, results, strict=True))


def extensions_library() -> str:
    """The path of the library whose operators read texts."""
    return import_extra("onnxruntime_extensions", "raw-text", "A raw-input file for texts").get_library_path()


def _installed_provider(name: str) -> str:
    import onnxruntime as ort

    installed = {
        provider.removesuffix(SUFFIX).lower(): provider for provider in ort.get_available_providers()
    }
    if name.lower() not in installed:
        names = ", ".join(provider.removesuffix(SUFFIX) for provider in installed.values())
        raise BadInput(
            f"The execution provider {name} is not installed: this ONNX Runtime has {names}. "
            "Install a build that has it, such as onnxruntime-gpu for CUDA, or leave out --provider."
        )
    return installed[name.lower()]
