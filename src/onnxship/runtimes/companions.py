"""The files that a target's own libraries look for, where transformers no longer writes them."""

from __future__ import annotations

import json
from pathlib import Path

from onnxship.core.model_files import read_json


def add_for_target(folder: Path, target: str) -> None:
    if target == "android":
        _word_list(folder)
    if target == "web":
        _preprocessor_config(folder)


def _word_list(folder: Path) -> None:
    """The WordPiece tokenizers of apps read one token a line."""
    tokenizer = read_json(folder / "tokenizer.json")
    if tokenizer.get("model", {}).get("type") == "WordPiece":
        tokens = {index: token for token, index in tokenizer["model"]["vocab"].items()}
        tokens |= {added["id"]: added["content"] for added in tokenizer.get("added_tokens", [])}
        lines = (tokens.get(index, f"[unused-{index}]") for index in range(max(tokens) + 1))
        (folder / "vocab.txt").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _preprocessor_config(folder: Path) -> None:
    """transformers.js does not look inside processor_config.json."""
    nested, path = read_json(folder / "processor_config.json"), folder / "preprocessor_config.json"
    if (config := nested.get("feature_extractor") or nested.get("image_processor")) and not path.exists():
        path.write_text(
            json.dumps({"processor_class": nested.get("processor_class"), **config}, indent=2) + "\n"
        )
