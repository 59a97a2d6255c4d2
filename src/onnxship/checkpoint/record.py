"""What load-checkpoint hands to the later steps."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from onnxship.core.errors import BadInput
from onnxship.core.hashing import fingerprint, hash_file, hash_value
from onnxship.core.manifest import Evidence, Source
from onnxship.settings.records import UserFiles


class Checkpoint(BaseModel):
    kind: Literal["pretrained", "part", "factory", "onnx"]
    """What is exported: a transformers model, one part of it, the graphs of a factory, or an ONNX file."""
    files: UserFiles
    source: Source
    task: str
    weights: list[str]
    companions: list[str]
    """The config, tokenizer and processor files, which the release carries too."""
    evidence: Evidence | None
    """None for a factory, whose samples are counted when it runs."""
    fingerprints: dict[str, str]
    """As in the manifest. Equal fingerprints and libraries give the same release."""
    watched: dict[Path, str] = {}
    """The hashes of other files that later steps read: a factory's, the user's code, and `--include`."""
    notes: list[str] = []
    """What was chosen, renamed or merged on the way."""

    @property
    def folder(self) -> Path:
        return self.files.folder

    @property
    def digest(self) -> str:
        """The checkpoint's content, for the keys of later steps. Each adds the settings that it reads."""
        return hash_value([self._content(but={"settings"}), self.evidence])

    @property
    def model_digest(self) -> str:
        """The same without the rows. A factory is given the data, and may build its modules from that."""
        return self.digest if self.kind == "factory" else self._content(but={"settings", "data"})

    def _content(self, but: set[str]) -> str:
        parts = {part: digest for part, digest in self.fingerprints.items() if part not in but}
        return hash_value([self.kind, parts, self.task])

    def check_unchanged(self) -> None:
        """Refuse files that were overwritten after they were pinned, as by a training that goes on.

        A result of other content must not be stored under this checkpoint's key.
        """
        if changed := self._what_changed():
            raise BadInput(f"{changed} changed during the run. Run again once it is written.") from None

    @contextmanager
    def blaming_changes(self) -> Iterator[None]:
        """If the block fails and the files have changed, that is the cause to report, and not the model."""
        try:
            yield
        except Exception:
            self.check_unchanged()
            raise

    def _what_changed(self) -> str | None:
        for path, pinned in self.watched.items():
            if not path.is_file() or hash_file(path) != pinned:
                return str(path)
        names = [*self.companions, *self.weights]
        with suppress(FileNotFoundError):
            if not names or fingerprint(self.folder, names) == self.source.fingerprint:
                return None
        return f"The checkpoint {self.files.source}"
