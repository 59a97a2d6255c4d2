"""Merging a PEFT adapter into its base, in fp32."""

import warnings
from pathlib import Path
from typing import Any

import peft
import torch

from onnxship.checkpoint.forms.architecture import Architecture
from onnxship.checkpoint.forms.assembly import Files, RewriteSettings
from onnxship.checkpoint.forms.tensors import read_weights
from onnxship.checkpoint.origin import Origin
from onnxship.core.errors import BadInput, blaming_input
from onnxship.core.model_files import ADAPTER_CONFIG, adapter_files

TASKS = {
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
    "QUESTION_ANS": "question-answering",
    "FEATURE_EXTRACTION": "feature-extraction",
}
TOLERANCE = 1e-3
CHECK_THE_BASE = "Check that --base and --task are what the adapter was trained with."


def write_merged(
    found: Origin, adapter: Files, base: Origin, model: Files, settings: RewriteSettings, folder: Path
) -> Architecture:
    """Write the config and the weights. Those that neither side has are left out, for the later checks."""
    declared, source = found.read_json(ADAPTER_CONFIG), adapter[ADAPTER_CONFIG].parent
    architecture = Architecture.of(
        adapter.get("config.json", model["config.json"]),
        base,
        settings.task or TASKS.get(declared.get("task_type") or ""),
        settings,
        hint=(declared.get("auto_mapping") or {}).get("base_model_class", ""),
    )
    base_classes = base.read_json("config.json").get("architectures")
    architecture.same_kind = architecture.saved["architectures"] == base_classes
    stored = read_weights(source, adapter_files(adapter)).weights
    replaced = {
        name.removeprefix("base_model.model.").replace(".base_layer.", "."): tensor.shape
        for name, tensor in stored.items()
    }
    architecture.fit(replaced)
    base_folder = model["config.json"].parent
    if (base_folder / ADAPTER_CONFIG).exists():
        raise BadInput(
            f"The base model {base_folder} has an {ADAPTER_CONFIG} too, which transformers would apply. "
            "Keep the base and the adapter in folders of their own."
        )
    with torch.random.fork_rng(devices=[]), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(0)  # Some methods start from random draws, which they repeat when they are loaded.
        loaded, unfilled = architecture.load(base_folder, base, dtype="float32")
        with blaming_input(f"peft cannot merge {found} into {base}", CHECK_THE_BASE):
            merged = _merge(loaded, source, found, base)
    unfilled -= replaced.keys()
    weights = {name: tensor for name, tensor in merged.state_dict().items() if name not in unfilled}
    merged.save_pretrained(folder, state_dict=weights)
    architecture.saved.pop("torch_dtype", None)
    architecture.saved["dtype"] = "float32"
    architecture.write(folder)
    return architecture


def _merge(model: Any, source: Path, found: Origin, base: Origin) -> Any:
    config = peft.PeftConfig.from_pretrained(source)
    method = config.peft_type.value
    adapted = None if config.is_prompt_learning else peft.get_peft_model(model, config)
    if adapted is None or not hasattr(adapted, "merge_and_unload"):
        raise BadInput(
            f"{found} is a {method} adapter, which cannot be merged into its base's weights. "
            "Train one that can, such as LoRA, or build the model with --factory."
        )
    try:
        report = adapted.load_adapter(str(source), "default", torch_device="cpu")
    except KeyError as error:
        raise _lacks(found, error.args[0]) from None
    if report.missing_keys:
        raise _lacks(found, report.missing_keys[0])
    if unused := report.unexpected_keys:
        raise BadInput(
            f"{found} has weights for which {base} has no place, such as {unused[0]}. {CHECK_THE_BASE}"
        )
    before = _probe(adapted.eval().get_base_model())
    merged = adapted.merge_and_unload(safe_merge=True).eval()
    after = _probe(merged)
    if before is not None and (after - before).abs().max() > TOLERANCE * before.abs().max():
        raise BadInput(
            f"Merging {found} changes its answers, as happens when an adapter changes only one of two tied "
            "layers. Untie them, merge with peft, and give the folder that save_pretrained() then writes."
        )
    return merged


def _probe(model: Any) -> Any:
    """The first output on some tokens. Only text models have tied tables."""
    if model.main_input_name != "input_ids":
        return None
    tokens = torch.arange(3, 11)[None]
    decoder = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return model(input_ids=tokens, **decoder, return_dict=True)[0]


def _lacks(found: Origin, weight: str) -> BadInput:
    return BadInput(
        f"{found} lacks {weight}, which its {ADAPTER_CONFIG} calls for, so its answers would be random. "
        "Save the adapter again with its trained head, and check --base."
    )
