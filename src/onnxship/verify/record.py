"""What verify is given, and what it hands on."""

from onnxship.core.manifest import ConsumerVerdict, Figure, Runtime, Verdict
from onnxship.core.store import Entry
from onnxship.export.record import Export
from onnxship.gate.judge import Change
from onnxship.settings.records import RuntimeSettings


class VerifySettings(RuntimeSettings):
    variants: tuple[str, ...] | None
    budget: dict[str, float]
    max_size: float | None
    metadata: dict[str, str]
    kept: tuple[str, ...] = ()
    """The files of this same model's last release. Being unproven is no reason to take one away."""

    def named(self, exported: Export, graph: str) -> tuple[str, ...]:
        """The variants that the user asked for by name."""
        return next(it.variants for it in exported.graphs if it.name == graph) or self.variants or ()


class Verified(Entry):
    """The entry's folder is laid out as the release, and holds the files that were not refused."""

    verdicts: list[Verdict]
    runtimes: list[Runtime]
    consumers: list[ConsumerVerdict]
    metadata: dict[str, str]
    """What every ONNX file has in its `metadata_props`."""
    changes: dict[str, list[Change]]
    files: dict[str, str]
    """The checksums of the bytes that were verified."""
    together: dict[str, list[Figure] | None]
    """The figures of each mixed set that was run, by its files' names. None if it must not be recommended."""
