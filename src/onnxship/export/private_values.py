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
NAMES_A_PLACE = re.compile(r"((?<!pro)file|_path|dir|directory|folder)s?$")
"""Under such a key, a relative path counts too."""
OWN_TEXTS = re.compile(r"^(id2label|label2id|chat_template|added_tokens_decoder|prompts)$|special_tokens$")
"""These change the model's answers, and are never touched."""
LIKELY_OWN_TEXTS = re.compile(r"(token|label|label_name|classe|prompt|prefix)s?$|^id2|2id$|label_map$")
"""Here a text such as /m/09x0r or /no_think is the model's own, and only what is surely a path goes."""
SURELY_A_PATH = re.compile(
    r"^(~|\.\.?|/(home|Users|root|tmp|mnt|var|opt|srv|data|scratch|content|kaggle|work\w*))/|^[A-Za-z]:[\\/]|\.\w+$"
)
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
        # What a key says of its value holds at any depth below it.
        outer = key if NAMES_A_PLACE.search(key) or LIKELY_OWN_TEXTS.search(key) else ""
        return {
            name: cleaned(item, outer or name)
            for name, item in value.items()
            if not (_is_private(name, outer) or _is_private(item, outer or _key_of_one_text(name)))
        }
    return value


def _key_of_one_text(key: str) -> str:
    """A single text under a key such as `labels` is not the list of labels, but may be where to find it."""
    return "" if LIKELY_OWN_TEXTS.search(key) and key.endswith("s") else key


def _is_private(value: object, key: str) -> bool:
    if not isinstance(value, str):
        return False
    if key.endswith("name_or_path") or ACCESS_TOKEN.search(value):
        return True
    if NAMES_A_PLACE.search(key):
        return "/" in value or "\\" in value
    paths = LOCAL_PATH.findall(value) if not OWN_TEXTS.search(key) else []
    return any(map(SURELY_A_PATH.search, paths)) if LIKELY_OWN_TEXTS.search(key) else bool(paths)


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
