"""Making the tokenizer's files say the same to every library that reads them.

transformers 5 writes fewer files than the others read. And each cuts texts where another file says:
transformers.js goes by tokenizer_config.json, and the tokenizers library by tokenizer.json.
"""

from pathlib import Path
from typing import Any

from tokenizers import normalizers

from onnxship.core.errors import BadInput
from onnxship.core.model_files import WITHOUT_A_LIMIT, read_json, update_json


def complete_tokenizer_files(
    tokenizer: Any, folder: Path, max_length: int | None, *, always_cuts: bool
) -> None:
    """The tokenizers library cuts without being asked, if `always_cuts`. The others wait to be asked."""
    path, special = folder / "tokenizer_config.json", tokenizer.special_tokens_map
    config = special | read_json(path) | {"model_max_length": max_length or WITHOUT_A_LIMIT}
    if "max_length" in config:
        config["max_length"] = config["model_max_length"]
    if tokenizer.truncation_side != "right":
        config["truncation_side"] = tokenizer.truncation_side
    if isinstance(tokenizer.chat_template, str):
        config["chat_template"] = tokenizer.chat_template
    update_json(path, config)
    if not (path := folder / "special_tokens_map.json").exists():
        update_json(path, special)
    if tokenizer.is_fast:
        _write_tokenizer(tokenizer, folder / "tokenizer.json", max_length if always_cuts else None)


def lower_case(tokenizer: Any) -> bool:
    """Make it put every text in lower case first. False if it does so already."""
    if tokenizer.tokenize("The TRAIN") == tokenizer.tokenize("the train") and not tokenizer.is_fast:
        return False
    if not tokenizer.is_fast:
        raise BadInput(
            f"The model sets do_lower_case, which the files of a {type(tokenizer).__name__} cannot hold. "
            "Save the tokenizer with do_lower_case=True, or lower the texts in --preprocess."
        )
    backend = tokenizer.backend_tokenizer
    own = [backend.normalizer] if backend.normalizer else []
    if own and own[0].normalize_str("TRAIN") == own[0].normalize_str("train"):
        return False
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return True


def save_as_built(tokenizer: Any, folder: Path, options: dict[str, Any], *, keeps_class: bool) -> None:
    """For a tokenizer that was loaded with `options`, or changed afterwards.

    Most classes build their own normalizer as they load. The plain one takes tokenizer.json as it is.
    """
    plain = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": tokenizer.model_input_names}
    plain["padding_side"] = tokenizer.padding_side
    update_json(folder / "tokenizer_config.json", options if keeps_class else options | plain)
    if tokenizer.is_fast:
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))


def _write_tokenizer(tokenizer: Any, path: Path, max_length: int | None) -> None:
    """The checkpoint's own file is kept, but for the lengths that the last call before saving left in it."""
    if not path.exists():
        tokenizer.backend_tokenizer.save(str(path))
    cut = {"direction": tokenizer.truncation_side.title(), "strategy": "LongestFirst", "stride": 0}
    changes = {"truncation": cut | {"max_length": max_length} if max_length else None}
    if padding := read_json(path).get("padding"):
        changes["padding"] = padding | {"strategy": "BatchLongest"}
    update_json(path, changes)
