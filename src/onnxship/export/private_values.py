"""Taking local paths and access tokens out of the files that a release carries.

Libraries save whatever they were called with, and training scripts add their own arguments to a config.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from onnxship.core.model_files import VOCABULARIES, matching
from onnxship.core.paths import LOCAL_PATH

ACCESS_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{30,}")
NAMES_A_PLACE = re.compile(r"(file|_path|dir|directory|folder)s?$")
"""Under such a key, a relative path counts too."""
OWN_TEXT = re.compile(r"_token$|^chat_template$|^prefix$")
OWN_TEXTS = re.compile(r"_tokens?$|_tokens_decoder$|^chat_template$|^prompts$|labels?$|^label(2id|_names)$")
"""The model's own texts, alone and in lists. A label such as /m/09x0r is no path, and must stay."""
ONLY_TOKENS = (*VOCABULARIES, "tokenizer.json", "added_tokens.json", "alphabet.json", "modules.json")


def clean_files(folder: Path) -> None:
    for path in folder.rglob("*.json"):
        if not matching([path.name], ONLY_TOKENS):
            with suppress(ValueError):  # No library reads such a file.
                if (clean := cleaned(stored := json.loads(path.read_bytes()))) != stored:
                    path.write_text(json.dumps(clean, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    for path in (*folder.glob("*.model"), *folder.glob("*.spm")):
        _clean_sentencepiece(path)


def cleaned(value: Any, key: str = "") -> Any:
    """A JSON value without the entries, at any depth, that hold a path or a token."""
    if OWN_TEXTS.search(key):
        return value
    if isinstance(value, list):
        return [cleaned(item, key) for item in value if not _is_private(item, key)]
    if isinstance(value, dict):
        outer = key if NAMES_A_PLACE.search(key) else ""
        return {
            name: cleaned(item, outer or name)
            for name, item in value.items()
            if not (_is_private(name, "") or _is_private(item, outer or name))
        }
    return value


def _is_private(value: object, key: str) -> bool:
    if not isinstance(value, str):
        return False
    if key.endswith("name_or_path") or ACCESS_TOKEN.search(value):
        return True
    if NAMES_A_PLACE.search(key):
        return "/" in value or "\\" in value
    return not OWN_TEXT.search(key) and bool(LOCAL_PATH.search(value))


def _clean_sentencepiece(path: Path) -> None:
    """Such a model keeps the paths of the texts that it was trained on."""
    try:
        model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())  # type: ignore[attr-defined]
    except DecodeError:  # tiktoken's files have this suffix too.
        return
    before = model.ByteSize()
    for field in ("input", "model_prefix", "seed_sentencepieces_file"):
        model.trainer_spec.ClearField(field)
    for rules in (model.normalizer_spec, model.denormalizer_spec):
        if rules.normalization_rule_tsv:
            rules.ClearField("normalization_rule_tsv")
    if model.pieces and model.ByteSize() != before:
        path.write_bytes(model.SerializeToString())
