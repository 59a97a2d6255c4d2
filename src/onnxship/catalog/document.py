"""A YAML file as text values that know their line.

YAML's own typing would read the revision 0123456 as an octal number, the version 1.10 as 1.1 and the name
`no` as false. PyYAML's `BaseLoader` keeps text, but ignores `<<` merges, lets a repeated key win silently and
drops the line numbers. Here values stay text, as on the command line, and `Settings` parses them.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from onnxship.core.errors import BadInput, did_you_mean

MOST_BYTES = 1 << 20
MOST_NESTED_MERGES = 32
MERGE, NULL = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:null"


@dataclass(frozen=True)
class Item:
    """A value, and the line of its key."""

    node: yaml.Node
    path: Path
    line: int

    def error(self, message: str) -> BadInput:
        return BadInput(f"{self.path}, line {self.line}: {message}")

    def mapping(self, what: str, known: Collection[str] = ()) -> dict[str, Item]:
        """The items under this one, called `what` in messages. With `known`, other keys are refused."""
        items = self._merged(what, within=(), seen=set())
        for key, item in items.items():
            if known and key not in known:
                raise item.error(f"there is no key '{key}'. {did_you_mean(key.lower(), known)}")
        return items

    def _merged(self, what: str, within: tuple[yaml.Node, ...], seen: set[yaml.Node]) -> dict[str, Item]:
        """Its own items, over those that `<<` merges in. Of two merged ones with one key, the earlier counts.

        A mapping that is merged in twice is read once: merges of merges would else multiply without end.
        """
        if self.node.tag != NULL and (not isinstance(self.node, yaml.MappingNode) or self.node in within):
            raise self.error(f"{what} must be a mapping, written as `key: value` lines.")
        if len(within) > MOST_NESTED_MERGES:
            raise self.error(f"`<<` is nested more than {MOST_NESTED_MERGES} deep. Use `defaults:` instead.")
        if self.node.tag == NULL or self.node in seen:
            return {}
        seen.add(self.node)
        own: dict[str, Item] = {}
        merged: list[Item] = []
        for key, value in self.node.value:
            item = Item(value, self.path, key.start_mark.line + 1)
            if key.tag == MERGE:
                nodes = value.value if isinstance(value, yaml.SequenceNode) else [value]
                merged += [Item(node, self.path, item.line) for node in nodes]
            elif not isinstance(key, yaml.ScalarNode):
                raise item.error("a key must be a plain name.")
            elif key.value in own:
                first = own[key.value].line
                raise item.error(f"'{key.value}' is already in {what}, on line {first}. Keep only one.")
            else:
                own[key.value] = item
        for item in merged:
            own = item._merged("`<<`", (*within, self.node), seen) | own
        return own

    def value(self, name: str, model: str) -> Any:
        """Text, None, or a list or a mapping of texts. `{model}` in a text becomes the `model`."""
        if isinstance(self.node, yaml.MappingNode):
            return {key: item._text(name, model) for key, item in self.mapping(name).items()}
        if isinstance(self.node, yaml.SequenceNode):
            return [Item(node, self.path, self.line)._text(name, model) for node in self.node.value]
        return None if self.node.tag == NULL else self._text(name, model)

    def _text(self, name: str, model: str) -> str:
        if self.node.tag == NULL and not self.node.value:
            raise self.error(f"a value in {name} is missing. Give it, or quote one that starts with {{.")
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error(
                f"{name} takes only plain values. Put quotes around one that starts with {{ or [."
            )
        return self.node.value.replace("{model}", model)


def read_document(path: Path) -> Item:
    if not path.is_file():
        raise BadInput(
            f"There is no catalog at {path}. Write one with `onnxship init`, or name yours with --catalog "
            "(on a worker, with ONNXSHIP_CATALOG)."
        )
    if path.stat().st_size > MOST_BYTES:
        raise BadInput(f"{path} is larger than {MOST_BYTES >> 20} MB, which no catalog is. Check the path.")
    try:
        node = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(
            f"{path}, line {line}: this is not valid YAML ({error.problem}). {_fix(error, path)}."
        ) from None
    except yaml.YAMLError:
        raise BadInput(f"{path} is not text in UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise BadInput(f"{path} is nested far deeper than a catalog. Check the path.") from None
    return Item(node or yaml.ScalarNode(NULL, ""), path, 1)


def _fix(error: yaml.MarkedYAMLError, path: Path) -> str:
    """Advice for a syntax error. YAML pasted from a web page often has tabs, no-break spaces or fences."""
    if "\\t" in str(error.problem):
        return "Indent with spaces"
    for number, line in enumerate(path.read_text("utf-8", "replace").splitlines(), start=1):
        if re.search(r"^\s*\xa0|:\xa0", line):
            return f"Line {number} has a no-break space; type a plain one"
        if line.startswith("```"):
            return "Remove the ``` lines"
    return "Check the indentation, colons and quotes"
