"""Saved weights that the loaded class has no place for.

transformers drops them with a line in its log. The gate cannot see that, since its reference lacks them too.
"""

import copy
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers

from onnxship.checkpoint.forms.tensors import is_trained, read_weights
from onnxship.core.errors import BadInput
from onnxship.core.model_files import list_folder, read_json, saved_class, weight_files
from onnxship.pipelines.registry import TASKS

PRETRAINING = (
    "AutoModelForPreTraining",
    "AutoModelForMaskedLM",
    "AutoModelForCausalLM",
    "AutoModelForMaskedImageModeling",
)
UNUSED_BY_STOCK_CLASSES = re.compile(
    r"""(^|\.)(
        (?<=\.)pooler(\.dense)?\.(weight|bias)
        # Buffers that older versions of transformers saved.
        | (inv_freq|cos_cached|sin_cached|masked_bias|causal_mask|attn_mask|_float_tensor|position_ids)
        | (num_batches_tracked|relative_position_index|relative_coords_table)
        | (attn|attention|crossattention)\.bias
        | embed_positions\.weights?
        | (encoder|decoder)\.version
        # What pre-training in another library left: wav2vec2's and HuBERT's, DeBERTa's, and ELECTRA's.
        | (masked_spec_embed|label_embs_concat|mask_token)
        | (lm_predictions|mask_predictions)\..*
        | deberta\.embeddings\.(position_embeddings\._?weight|word_embeddings\._weight)
        | electra\.embeddings_project\.(weight|bias)
    )$""",
    re.VERBOSE,
)


def lost_weights(
    folder: Path, model: Any, names: Collection[str], *, asked: str | None, trust: bool
) -> list[str]:
    """Of `names`, the weights in `folder` that `model` did not take, those that may change an answer.

    `asked` is the auto class of the task that the user named, which may leave out parts of a stock class.
    """
    own = f"{model.base_model_prefix}."
    buffers = {name.removeprefix(own) for name, _ in model.named_buffers(remove_duplicate=False)}
    # Only the body's pooler is the unused one of pre-training. One beside the head is the user's.
    inside = own if model.base_model is model else ""
    unused = [
        name
        for name in names
        if name.removeprefix(own) not in buffers and not UNUSED_BY_STOCK_CLASSES.search(inside + name)
    ]
    if unused:
        stored = read_weights(folder, weight_files(list_folder(folder))).weights
        unused = [name for name in unused if name not in stored or is_trained(name, stored[name])]
    saved = saved_class(read_json(folder / "config.json")) if asked is not None else ""
    for other in _stock_models(model.config, saved, asked == "AutoModel", trust) if unused else ():
        body = f"{other.base_model_prefix}."
        known = {
            name.removeprefix(body) for name in other.state_dict() if not name.startswith(f"{body}pooler")
        }
        if not (unused := [name for name in unused if name.removeprefix(body) not in known]):
            break
    return sorted(unused)


def no_place(source: object, names: list[str], model: str) -> BadInput:
    return BadInput(
        f"{source} has weights for which a {model} has no place: {listed(names)}. Without them it would "
        "answer otherwise. If the layers are your own, ship the model with --factory. If not, check --task "
        "and --base. If they serve only in training, save the checkpoint without them."
    )


def listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _stock_models(config: Any, saved: str, body_alone: bool, trust: bool) -> Iterator[Any]:
    """Without their weights, the models whose parts may be left out. Not every config builds each."""
    harmless = [*PRETRAINING, *sorted({task.auto_model for task in TASKS})] if body_alone else PRETRAINING
    own = [auto for auto, name in getattr(config, "auto_map", {}).items() if str(name).endswith(f".{saved}")]
    for name in dict.fromkeys([saved, *own, *harmless]):
        model = None
        with suppress(Exception), torch.device("meta"):
            kind, settings = getattr(transformers, name), copy.deepcopy(config)
            model = kind(settings) if name == saved else kind.from_config(settings, trust_remote_code=trust)
        if model is not None:
            yield model
