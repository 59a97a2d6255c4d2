"""A static embedder of model2vec or sentence-transformers: a vector for each token, and their mean.

It is rewritten as a transformer without layers, with mean pooling after it, which every later step and
every consumer can read. XLNet is the one whose embeddings have neither positions nor a norm.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from onnxship.checkpoint.forms.assembly import Files, Plain, fetched, rewritten
from onnxship.checkpoint.origin import Origin
from onnxship.core.errors import BadInput
from onnxship.core.model_files import (
    LICENSE_FILES,
    SENTENCE_SETTINGS,
    WITHOUT_A_LIMIT,
    matching,
    module_kinds,
    read_json,
    update_json,
)
from onnxship.settings import Settings

KEPT_AS_THEY_ARE = (SENTENCE_SETTINGS, "README.md", *LICENSE_FILES)
MODEL2VEC_LENGTH = 512
NOTE = "The static table ships as a transformer without layers, and its tokenizer adds no special tokens."


def rewrite_static_table(found: Origin, settings: Settings) -> Origin | None:
    """None if the checkpoint is anything else."""
    modules = found.modules()
    kinds = module_kinds(modules)
    if kinds[:1] != ["StaticEmbedding"] and found.read_json("config.json").get("model_type") != "model2vec":
        return None
    if others := set(kinds) - {"StaticEmbedding", "Normalize"}:
        raise BadInput(
            f"{found} has a {min(others)} module after its table. Ship such a model with --factory."
        )
    place = Path(modules[0]["path"] if modules else "")
    inner = [(place / name).as_posix() for name in ("model.safetensors", "tokenizer.json")]
    if missing := [name for name in inner if name not in found.files]:
        raise BadInput(f"{found} is a static embedder without its {missing[0]}. Copy the whole folder.")
    beside = matching(found.files, ["config.json", *KEPT_AS_THEY_ARE])
    files = {Path(name).name: path for name, path in fetched(found, [*inner, *beside], inner[:1]).items()}
    write = partial(_write, files=files, normalises="Normalize" in kinds, found=found)
    return rewritten(found, [files], kinds, write, force=settings.force).noting(NOTE)


def _write(folder: Path, files: Files, normalises: bool, found: Origin) -> Plain:
    from safetensors.numpy import load_file, save_file
    from tokenizers import Tokenizer

    config, tensors = found.read_json("config.json"), load_file(files["model.safetensors"])
    stored, table = read_json(files["tokenizer.json"]), _table(tensors, found)
    tokenizer = Tokenizer.from_file(str(files["tokenizer.json"]))
    length = (tokenizer.truncation or {}).get("max_length")
    if "embeddings" in tensors:
        normalises, length = bool(config.get("normalize")), config.get("max_length", MODEL2VEC_LENGTH)
        unknown = stored["model"].get("unk_id", tokenizer.token_to_id(stored["model"].get("unk_token") or ""))
        if unknown is not None:
            if not normalises:
                raise BadInput(
                    f"model2vec leaves unknown tokens out of the mean, which the graph can repeat only for "
                    f"vectors of length 1. Set normalize to true in the config.json of {found}."
                )
            table[unknown] = 0
    save_file({"word_embedding.weight": table, "mask_emb": table[:1, None]}, folder / "model.safetensors")
    sizes = {"vocab_size": len(table), "d_model": table.shape[1], "n_layer": 0, "n_head": 1}
    update_json(folder / "config.json", {"model_type": "xlnet", "architectures": ["XLNetModel"], **sizes})

    update_json(folder / "tokenizer.json", stored | {"post_processor": None, "padding": None})
    # Padding is masked, so any token serves. A special one would no longer be split inside a word.
    padding = stored["added_tokens"][0]["content"] if stored["added_tokens"] else tokenizer.id_to_token(0)
    own = {
        "model_max_length": length or WITHOUT_A_LIMIT,
        "pad_token": padding,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    update_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **own})

    kinds = {"": "Transformer", "1_Pooling": "Pooling"} | ({"2_Normalize": "Normalize"} if normalises else {})
    modules = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for number, (path, kind) in enumerate(kinds.items())
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    update_json(
        folder / "1_Pooling/config.json",
        {"word_embedding_dimension": table.shape[1], "pooling_mode_mean_tokens": True},
    )
    for name in matching(files, KEPT_AS_THEY_ARE):
        (folder / name).write_bytes(files[name].read_bytes())
    return Plain()


def _table(tensors: dict[str, Any], found: Origin) -> Any:
    """model2vec may let tokens share a vector, each with a weight of its own."""
    if not (names := tensors.keys() & {"embeddings", "embedding.weight"}):
        raise BadInput(f"{found} has no dense table of embeddings. Ship such a model with --factory.")
    if unused := sorted(tensors.keys() - {min(names), "mapping", "weights"}):
        raise BadInput(f"{found} has weights beside its table, such as {unused[0]}. Ship it with --factory.")
    table = tensors[min(names)].astype(np.float32)
    table = table[tensors["mapping"]] if "mapping" in tensors else table
    return table * tensors["weights"][:, None].astype(np.float32) if "weights" in tensors else table
