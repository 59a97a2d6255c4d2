"""Which of a folder's files make up the checkpoint, and which of those go into a release.

A training folder also holds logs, optimizer states and often the data itself, so both lists name
what they take.
"""

import json
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from onnxship.core.errors import BadInput, first_line

TOKENIZER_FILES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "*.model",
    "*.spm",
    "tekken.json",
    "*.tiktoken",
)
CONFIGS = ("config.json", "tokenizer_config.json", "preprocessor_config.json", "processor_config.json")
TOKENIZER_EXTRAS = (
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.j*",
    "normalizer.json",
    "merges.txt",
    "bpe.codes",
    "dict.txt",
    "entity_vocab.json",
)
EXTRACTOR_FILES = ("preprocessor_config.json", "processor_config.json")
LICENSE_FILES = ("LICEN[CS]E*", "NOTICE*")
COMPANION_FILES = (
    *TOKENIZER_FILES,
    *TOKENIZER_EXTRAS,
    *CONFIGS,
    *LICENSE_FILES,
    "generation_config.json",
    "modules.json",
    "sentence_*_config.json",
    "config_sentence_transformers.json",
)
SAFETENSORS = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
PICKLES = ("pytorch_model.bin", "pytorch_model-*-of-*.bin", "pytorch_model.bin.index.json")
ADAPTER_CONFIG = "adapter_config.json"
ONNX_SOURCE, ONNX_INTERFACE = "source.onnx", "source_outputs.json"
"""In the place of the weights, if the source is an ONNX file: its graph, and the names of its outputs."""
WITHOUT_A_LIMIT = 1_000_000
"""A length for a tokenizer that has no limit. Its files cannot hold the 1e30 that transformers gives it."""
MODULE_FOLDER = re.compile(r"\d+_\w+")
"""Where sentence-transformers keeps its pooling and dense modules."""


def matching(names: Collection[str], patterns: Collection[str]) -> list[str]:
    """The top-level names that fit one of the patterns."""
    return sorted(name for name in names if "/" not in name and any(fnmatchcase(name, p) for p in patterns))


def weight_files(names: Collection[str]) -> list[str]:
    """A folder that was saved into twice may hold several kinds. This is the one that transformers loads."""
    kinds = (SAFETENSORS[:1], SAFETENSORS, PICKLES[:1], PICKLES)
    return next((found for kind in kinds if (found := matching(names, kind))), [])


def adapter_files(names: Collection[str]) -> list[str]:
    return matching(names, ["adapter_model.safetensors"]) or matching(names, ["adapter_model.bin"])


def model_files(names: Collection[str]) -> list[str]:
    """The weights of a whole model, or else those of an adapter."""
    return weight_files(names) or adapter_files(names)


def companion_files(names: Collection[str], *, with_code: bool) -> list[str]:
    """All that a consumer needs beside the graph."""
    companions = matching(names, (*COMPANION_FILES, "*.py") if with_code else COMPANION_FILES)
    paths = [PurePosixPath(name) for name in names]
    for module in sorted({str(path.parent) for path in paths if MODULE_FOLDER.fullmatch(str(path.parent))}):
        inside = [path.name for path in paths if str(path.parent) == module]
        companions += [
            f"{module}/{name}" for name in matching(inside, ["config.json"]) + weight_files(inside)
        ]
    return companions


def list_folder(folder: Path) -> list[str]:
    paths = (*folder.glob("*"), *folder.glob("[0-9]*_*/*"))
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def read_json(path: Path, kind: type = dict) -> Any:
    """The file's content, or an empty one if the checkpoint has no such file."""
    if not path.is_file():
        return kind()
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise BadInput(
            f"{path} is not valid JSON ({first_line(error)}). Save or download it again."
        ) from None
    if not isinstance(content, kind):
        raise BadInput(f"{path} does not hold what transformers writes there. Save or download it again.")
    return content


def saved_class(config: Mapping[str, Any]) -> str:
    """The class that config.json says the model was saved from, or "" if it names none."""
    return (config.get("architectures") or [""])[0]


def update_json(path: Path, changes: Mapping[str, object]) -> None:
    """Set these keys in the file, which is made if it is missing."""
    text = json.dumps({**read_json(path), **changes}, indent=2, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")


def module_kinds(modules: list[dict[str, Any]]) -> list[str]:
    """The classes that a sentence-transformers model lists in its modules.json, without their packages."""
    return [module.get("type", "").rpartition(".")[2] for module in modules]
