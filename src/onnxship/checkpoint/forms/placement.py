"""Giving each tensor of a state dict its place in the architecture, and refusing layers that have none."""

from typing import Any

from onnxship.checkpoint.forms.architecture import Architecture
from onnxship.checkpoint.forms.keys import WRAPPERS, Unwrapped, unwrap
from onnxship.checkpoint.forms.leftovers import no_place
from onnxship.checkpoint.forms.tensors import is_trained
from onnxship.checkpoint.origin import Origin
from onnxship.core.errors import BadInput


def own_tensors(
    weights: dict[str, Any], architecture: Architecture, found: Origin
) -> tuple[dict[str, Any], list[str]]:
    """The model's tensors under its own names, and notes on what that took."""
    tensors = {name: value for name, value in weights.items() if hasattr(value, "is_floating_point")}
    model, expected = architecture.model_class.__name__, set(architecture.shapes())
    body = f"{architecture.model_class.base_model_prefix}."
    # transformers loads a body's weights into a model with a head, and the other way round.
    has_head = any(name.startswith(body) for name in expected)
    expected |= {name.removeprefix(body) if has_head else body + name for name in expected}
    unwrapped = unwrap(tensors, expected)
    if unwrapped.rival is not None:
        raise BadInput(
            f"{found} holds two models, behind '{unwrapped.prefix}' and '{unwrapped.rival}'. "
            "Save the state dict of the one to release in a file of its own."
        )
    if not expected.intersection(unwrapped.names.values()):
        raise BadInput(
            f"None of the weights in {found}, such as {next(iter(weights), 'any')}, belongs to a {model}. "
            "Check --base and --task. For a network of your own, use --factory."
        )
    if any("lora_A" in name for name in tensors):
        raise BadInput(
            f"{found} holds LoRA weights without their adapter_config.json, so they cannot be merged. "
            "Save the PEFT model with save_pretrained(), and give that folder."
        )
    outside = [name for name in tensors if name not in unwrapped.names]
    if layers := [name for name in outside if is_trained(name, tensors[name])]:
        raise no_place(found, layers, model)
    if len(set(unwrapped.names.values())) < len(unwrapped.names):
        raise BadInput(f"{found} holds some weights twice, with and without a wrapper. Save only one model.")
    notes = _renaming_notes(unwrapped)
    if outside:
        notes.append(f"Left out as no part of the model: {', '.join(outside[:4])}.")
    return {own: tensors[name] for name, own in unwrapped.names.items()}, notes


def _renaming_notes(unwrapped: Unwrapped) -> list[str]:
    changed = [name for name, own in unwrapped.names.items() if name != own]
    if not changed:
        return []
    wrappers = {part for name in changed for part in name.split(".")} & WRAPPERS
    removed = [unwrapped.prefix] if unwrapped.prefix else []
    removed += [f"{wrapper}." for wrapper in sorted(wrappers)]
    quoted = " and ".join(f"'{part}'" for part in removed or ["module."])
    return [f"Removed {quoted} from the names of the weights."]
