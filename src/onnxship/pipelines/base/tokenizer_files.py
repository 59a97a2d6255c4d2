"""Making the tokenizer's files say the same to every library that reads them.

transformers 5 writes fewer files than the others read. And each cuts texts where another file says:
transformers.js goes by tokenizer_config.json, sentence-transformers and Text Embeddings Inference by
sentence_bert_config.json, and the tokenizers library by tokenizer.json.
"""

from pathlib import Path
from typing import Any

from onnxship.core.model_files import read_json, update_json


def complete_tokenizer_files(tokenizer: Any, folder: Path, max_length: int) -> None:
    path, special = folder / "tokenizer_config.json", tokenizer.special_tokens_map
    config = special | read_json(path) | {"model_max_length": max_length}
    if "max_length" in config:
        config["max_length"] = max_length
    if isinstance(tokenizer.chat_template, str):
        config["chat_template"] = tokenizer.chat_template
    update_json(path, config)
    if not (path := folder / "special_tokens_map.json").exists():
        update_json(path, special)
    if (folder / "modules.json").exists():
        update_json(folder / "sentence_bert_config.json", {"max_seq_length": max_length})
    if tokenizer.is_fast:
        _write_tokenizer(tokenizer.backend_tokenizer, folder / "tokenizer.json", max_length)


def _write_tokenizer(backend: Any, path: Path, max_length: int) -> None:
    """The checkpoint's own file is kept, but for the lengths that the last call before saving left in it."""
    if not path.exists():
        backend.save(str(path))
    stored = read_json(path)
    usual = {"direction": "Right", "strategy": "LongestFirst", "stride": 0}
    changes = {"truncation": (stored.get("truncation") or usual) | {"max_length": max_length, "stride": 0}}
    if padding := stored.get("padding"):
        changes["padding"] = padding | {"strategy": "BatchLongest"}
    update_json(path, changes)
