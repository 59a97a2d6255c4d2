"""What load-checkpoint hands to the later steps."""

from pathlib import Path

from pydantic import BaseModel

from onnxship.core.manifest import Evidence, Source


class Checkpoint(BaseModel):
    folder: Path
    """For a factory, this may be a file."""
    source: Source
    task: str
    weights: list[str]
    companions: list[str]
    """The config, tokenizer and processor files, which the release carries too."""
    evidence: Evidence | None
    """None for a factory, whose samples are counted when it runs."""
    fingerprints: dict[str, str]
    """As in the manifest. Equal fingerprints and libraries give the same release."""
    notes: list[str] = []
    """What was chosen, renamed or merged on the way."""
