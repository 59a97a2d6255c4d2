"""Share one README between the model card and what the user writes around it."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from onnxship.core.errors import BadInput
from onnxship.core.manifest import README

BEGIN = "<!-- onnxship:begin (each release replaces this block; write above or below it) -->"
END = "<!-- onnxship:end -->"

_FRONT_MATTER = re.compile(r"\A\ufeff?\s*---[ \t]*\r?\n(.*?)^---[ \t]*(?:\r?\n|\Z)", re.DOTALL | re.MULTILINE)
# From the last BEGIN before an END, so that a marker left without its partner swallows nothing.
_BLOCK = re.compile(f"{re.escape(BEGIN)}(?:(?!{re.escape(BEGIN)}).)*?{re.escape(END)}", re.DOTALL)
_RECORD = re.compile(r"<!-- onnxship:front-matter (\{.*\}) -->")

Metadata = dict[str, Any]


def decode_readme(content: bytes | None, place: str | Path) -> str | None:
    """The text of the README in a repo or folder. Any other encoding than the card's would be garbled."""
    try:
        return None if content is None else content.decode()
    except UnicodeDecodeError:
        raise BadInput(
            f"The {README} in {place} is not UTF-8, so its text cannot be kept beside the model card. "
            "Save it as UTF-8."
        ) from None


def read_readme(folder: Path) -> str | None:
    """With its line endings as they are."""
    path = folder / README
    return decode_readme(path.read_bytes() if path.is_file() else None, folder)


def compose_readme(metadata: Mapping[str, Any], card: str) -> str:
    """Front matter, then `card` between the markers.

    The block also records the front matter. That is how a later merge tells a value that the user
    chose, which stays, from one of an earlier release, which is replaced.
    """
    record = json.dumps(dict(metadata)).replace(">", "\\u003e")
    return (
        f"---\n{_dump(dict(metadata))}---\n\n"
        f"{BEGIN}\n<!-- onnxship:front-matter {record} -->\n\n{card.strip()}\n\n{END}\n"
    )


def merge_readme(existing: str | None, generated: str) -> str:
    """`existing`, with the block of `generated` and the front matter that the user has not set."""
    if existing is None:
        return generated
    _, ours, generated_body = _split(generated)
    block = generated_body.strip()
    front_matter, present, body = _split(existing)
    old_block = _BLOCK.search(body)
    metadata = _merge_metadata(present, ours, earlier=_recorded(old_block[0]) if old_block else {})

    if old_block:
        before, after = body[: old_block.start()], body[old_block.end() :]
    else:
        before, after = body + "\n" * (2 - body[-2:].count("\n")), "\n"
    if not (before + after).strip() and metadata == ours:
        return generated
    header = f"---\n{_rewrite(front_matter, present, metadata)}---\n" if metadata else ""
    return header + before + block + after


def carry_over(existing: bytes | None, released: bytes) -> bytes:
    """As `merge_readme`, where `released` may have text of the user's too. That of `existing` wins.

    If `released` has no card, the result has none. Bytes that are not UTF-8 are kept as they are.
    """
    if existing is None:
        return released
    old, new = (text.decode(errors="surrogateescape") for text in (existing, released))
    old_card, new_card = _generated_part(old), _generated_part(new)
    if not (old_card or new_card):
        return existing
    if old_card and merge_readme(new, old_card) == old:  # Nobody has written around the card.
        return released
    return merge_readme(old, new_card).encode(errors="surrogateescape") or released


def read_front_matter(readme: str) -> Metadata:
    _, metadata, _ = _split(readme)
    return metadata


def _generated_part(readme: str) -> str:
    block = _BLOCK.search(readme)
    return f"---\n{_dump(_recorded(block[0]))}---\n\n{block[0]}\n" if block else ""


def _split(readme: str) -> tuple[str, Metadata, str]:
    """Front matter as text and as values, and the rest. Front matter that is no mapping is just text."""
    found = _FRONT_MATTER.match(readme)
    if found and (metadata := _load(found[1])) is not None:
        return found[1], metadata, readme[found.end() :]
    return "", {}, readme


def _recorded(block: str) -> Metadata:
    found = _RECORD.search(block)
    try:
        return json.loads(found[1]) if found else {}
    except ValueError:
        return {}


def _merge_metadata(present: Metadata, ours: Metadata, *, earlier: Metadata) -> Metadata:
    theirs = {key: value for key, value in present.items() if key not in earlier or earlier[key] != value}
    theirs.pop("tags", None)
    merged = ours | theirs
    known = _tags(ours) + _tags(earlier)
    if their_tags := [tag for tag in _tags(present) if tag not in known]:
        kept = [tag for tag in _tags(present) if tag in their_tags + _tags(ours)]
        merged["tags"] = kept + [tag for tag in _tags(ours) if tag not in kept]
    return merged


def _tags(metadata: Metadata) -> list[Any]:
    tags = metadata.get("tags") or []
    return tags if isinstance(tags, list) else [tags]


def _rewrite(front_matter: str, present: Metadata, wanted: Metadata) -> str:
    """Change only the keys that must change: a round trip drops comments and reads Norwegian as false."""
    pieces = []
    for entry in re.split(r"^(?=[^\s-])", front_matter, flags=re.MULTILINE):
        key = next(iter(_load(entry) or {}), None)
        if key is None or (key in wanted and wanted[key] == present.get(key)):
            pieces.append(entry)
        elif key in wanted:
            pieces.append(_dump({key: wanted[key]}))
    pieces += [_dump({key: value}) for key, value in wanted.items() if key not in present]
    edited = "".join(pieces)
    # Flow style and anchors cannot be edited key by key.
    return edited if _load(edited) == wanted else _dump(wanted)


def _load(text: str) -> Metadata | None:
    try:
        values = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):
        return None
    if values is None:
        return {}
    return values if isinstance(values, dict) else None


def _dump(metadata: Metadata) -> str:
    return yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)
