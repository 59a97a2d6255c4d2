"""Which of a folder's files make up the checkpoint, and which of those go into a release.

A training folder also holds logs, optimizer states and often the data itself, so both lists name
what they take.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from onnxship.core.errors import BadInput, blaming_input

MAIN_VOCABULARIES = ("vocab.txt", "vocab.json", "*.model", "*.spm", "tekken.json", "*.tiktoken")
TOKENIZER_FILES = ("tokenizer.json", *MAIN_VOCABULARIES)
"""A checkpoint has a tokenizer only if it has one of these."""
SIDE_VOCABULARIES = ("normalizer.json", "merges.txt", "bpe.codes", "dict.txt", "entity_vocab.json")
VOCABULARIES = (*MAIN_VOCABULARIES, *SIDE_VOCABULARIES)
"""Only some tokenizers read each of these, and a training folder may have other files of such names."""
CHAT_FILES = ("chat_template.jinja", "chat_template.json")
TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", *CHAT_FILES)
EXTRACTOR_FILES = ("preprocessor_config.json", "processor_config.json")
CONFIGS = ("config.json", "tokenizer_config.json", *EXTRACTOR_FILES)
LICENSE_FILES = tuple(
    stem + kind + suffix
    for stem in ("LICEN[CS]E", "NOTICE")
    for kind in ("", "[-_.]MODEL", "[-_.]CODE", "[-_.]MIT", "[-_.]APACHE")
    for suffix in ("", ".txt", ".md", ".rst", ".pdf")
)
MODULES, SENTENCE_SETTINGS = "modules.json", "config_sentence_transformers.json"
ENCODER_SETTINGS = tuple(
    f"sentence_{kind}_config.json"
    for kind in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
"""sentence-transformers reads the first of these that it finds."""
SENTENCE_FILES = (MODULES, SENTENCE_SETTINGS, *ENCODER_SETTINGS)
COMPANION_FILES = (*CONFIGS, *LICENSE_FILES, "generation_config.json", *SENTENCE_FILES)
OVERRIDING = (*CONFIGS, *TOKENIZER_SETTINGS, "tokenizer.json", "generation_config.json", MODULES)
"""Libraries obey each of these if it is there, whatever the other files say."""
CHAT_TEMPLATES, LANGUAGE_MODEL = "additional_chat_templates", "language_model"
STOCK_MODULES = ("sentence_transformers.", "pylate.models.Dense.")
SAFETENSORS = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
PICKLES = ("pytorch_model.bin", "pytorch_model-*-of-*.bin", "pytorch_model.bin.index.json")
ADAPTER_CONFIG = "adapter_config.json"
ONNX_SOURCE, ONNX_INTERFACE = "source.onnx", "source_outputs.json"
"""In the place of the weights, if the source is an ONNX file: its graph, and the names of its outputs."""
WITHOUT_A_LIMIT = 1_000_000
"""A length for a tokenizer that has no limit. Its files cannot hold the 1e30 that transformers gives it."""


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


def inside(names: Collection[str], folder: str) -> list[str]:
    """The names of the files in one subfolder."""
    return [path.name for path in map(PurePosixPath, names) if str(path.parent) == folder]


def language_model_files(names: Collection[str]) -> list[str]:
    """What pyctcdecode saves beside a CTC model: its alphabet, and an n-gram model."""
    patterns = ["attrs.json", "unigrams.txt", "*.arpa", "*.bin", "*.binary"]
    own = matching(inside(names, LANGUAGE_MODEL), patterns)
    model = [f"{LANGUAGE_MODEL}/{name}" for name in own] if "attrs.json" in own else []
    return matching(names, ["alphabet.json"]) + model


def tokenizer_files(names: Collection[str]) -> list[str]:
    """All that may turn a text into tokens, or tokens into a text."""
    return [
        *matching(names, ["tokenizer.json", *TOKENIZER_SETTINGS, *VOCABULARIES]),
        *(f"{CHAT_TEMPLATES}/{name}" for name in matching(inside(names, CHAT_TEMPLATES), ["*.jinja"])),
        *language_model_files(names),
    ]


def companion_files(names: Collection[str], modules: Sequence[Mapping[str, str]] = ()) -> list[str]:
    """All that a consumer may need beside the graph. `modules` are those that modules.json lists."""
    companions = {*matching(names, COMPANION_FILES), *tokenizer_files(names)}
    for folder in _module_folders(modules):
        own = inside(names, folder)
        companions |= {f"{folder}/{name}" for name in matching(own, ["config.json"]) + weight_files(own)}
    return sorted(companions)


def list_folder(folder: Path) -> list[str]:
    """Its files, and those of the subfolders that can be part of a checkpoint."""
    inner = [".", CHAT_TEMPLATES, LANGUAGE_MODEL, *_module_folders(read_modules(folder))]
    paths = {path for name in inner for path in (folder / name).glob("*")}
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def read_modules(folder: Path) -> list[dict[str, str]]:
    """The modules that a sentence-transformers checkpoint lists, each with its `type` and its `path`."""
    modules = read_json(folder / MODULES, list)
    for module in modules:
        named = isinstance(module, dict) and isinstance(module.get("type"), str)
        path = module.setdefault("path", "") if named else None
        if not isinstance(path, str) or path.startswith("/") or ".." in PurePosixPath(path).parts:
            raise BadInput(
                f"{folder / MODULES} must give each module's type, and its path within the checkpoint. "
                "Save the model again with sentence-transformers."
            )
    return modules


def _module_folders(modules: Sequence[Mapping[str, str]]) -> set[str]:
    return {str(PurePosixPath(module["path"])) for module in modules} - {"."}


def read_json(path: Path, kind: type = dict) -> Any:
    """The file's content, or an empty one if the checkpoint has no such file."""
    if not path.is_file():
        return kind()
    with blaming_input(f"{path} is not valid JSON", "Save or download it again.", (ValueError,)):
        content = json.loads(path.read_bytes())
    if not isinstance(content, kind):
        raise BadInput(f"{path} does not hold what transformers writes there. Save or download it again.")
    return content


def read_processor(folder: Path) -> dict[str, Any]:
    """The settings of the feature extractor or image processor, from the file that transformers reads.

    A processor of several parts nests them in processor_config.json. A part alone has a file of its own.
    """
    whole = read_json(folder / "processor_config.json")
    parts = (whole.get(name) for name in ("feature_extractor", "audio_processor", "image_processor"))
    if part := next((it for it in parts if isinstance(it, dict)), None):
        return {"processor_class": whole.get("processor_class"), **part}
    return read_json(folder / "preprocessor_config.json")


def saved_class(config: Mapping[str, Any]) -> str:
    """The class that config.json says the model was saved from, or "" if it names none."""
    return (config.get("architectures") or [""])[0]


def update_json(path: Path, changes: Mapping[str, object]) -> None:
    """Set these keys in the file, which is made if it is missing."""
    text = json.dumps({**read_json(path), **changes}, indent=2, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")


def module_kinds(modules: Sequence[Mapping[str, str]]) -> list[str]:
    """The names of the modules' classes. One of the user's own keeps its package, and so is no stock one."""
    types = [module["type"] for module in modules]
    return [name.rpartition(".")[2] if name.startswith(STOCK_MODULES) else name for name in types]
