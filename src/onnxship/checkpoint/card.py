"""What a checkpoint's own model card declares."""

from pathlib import Path

from onnxship.core.manifest import README
from onnxship.hub.readme import read_front_matter


def declared_license(folder: Path) -> str | None:
    try:
        card = (folder / README).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return None
    declared = read_front_matter(card).get("license")
    return str(declared[0] if isinstance(declared, list) else declared) if declared else None
