"""Weights that transformers cannot load as they are: in a file of their own, or behind a wrapper's prefix."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxship import progress
from onnxship.checkpoint.files import matching, weight_files
from onnxship.checkpoint.forms.assembly import Companions, Plain, as_origin, build, fetched
from onnxship.checkpoint.forms.keys import WRAPPERS, looks_wrapped, unwrap
from onnxship.checkpoint.forms.quantized import already_quantized, low_precision
from onnxship.checkpoint.origin import Origin, locate
from onnxship.checkpoint.weights import check_whole, intact_tensors, stored_tensors
from onnxship.errors import BadInput, first_line
from onnxship.options.source import WEIGHT_SUFFIXES
from onnxship.settings import Settings
from onnxship.task_types import task_type

if TYPE_CHECKING:
    from onnxship.checkpoint.forms.architecture import Architecture

NOT_WEIGHTS = ("training_args.bin", "optimizer*", "scheduler*", "scaler*", "rng_state*", "random_states*")
PRETRAINING = ("pooler", "seq_relationship")
"""Layers that a model carries along from pretraining, whether or not it uses them."""


def rewrite_state_dict(found: Origin, settings: Settings) -> Origin | None:
    """None if the checkpoint needs no rewriting."""
    names = _weight_names(found)
    in_place = names == weight_files(found.files) and "config.json" in found.files and not settings.base
    if not names or (in_place and not _needs_a_look(found, names)):
        return None
    base = locate(settings.base) if settings.base else None
    owner = base or found
    config = base.named if base and base.named and base.named.endswith(".json") else "config.json"
    if config not in owner.files:
        raise BadInput(
            f"--base {base} has no config.json. Give a model's folder, its Hub id, or a config file."
            if base
            else f"{found} has no config.json, so the architecture of its weights is unknown. Name the model "
            "that was fine-tuned, or its config, with --base. For a network of your own, use --factory."
        )
    companions = Companions.gather(found, base, settings)
    weights, config_path = fetched(found, names), fetched(owner, [config])[config]
    source = weights[names[0]].parent
    check_whole(source, names)

    def write(folder: Path) -> Plain:
        progress.report("reading the state dict")
        from onnxship.checkpoint.forms.tensors import read_weights

        stored = read_weights(source, names, trust_pickle=settings.trust_pickle)
        types = ((name, str(getattr(value, "dtype", ""))) for name, value in stored.weights.items())
        if method := low_precision((name, dtype.removeprefix("torch.")) for name, dtype in types):
            raise already_quantized(found, method)
        if in_place and stored.bare and not _wrapped(found, stored.weights):
            return Plain()

        from onnxship.checkpoint.forms.architecture import Architecture

        architecture = Architecture.of(config_path, owner, settings.task, settings)
        tensors, renamed = _own_tensors(stored.weights, architecture, found)
        if in_place and stored.bare and not renamed:
            return Plain()
        if not in_place:
            architecture.fit({name: tensor.shape for name, tensor in tensors.items()})
        if not architecture.same_vocabulary:
            companions.refuse_tokenizer_of(base)
        _save(tensors, folder)
        architecture.write(folder)
        companions.copy(folder, with_modules=architecture.same_kind)
        if not in_place:
            _refuse_unused_layers(folder, architecture, found, settings)
        return Plain(notes=[*stored.notes, *renamed, *architecture.notes])

    sources = [weights, {"config.json": config_path}, companions.files, companions.modules]
    plain = build(sources, [in_place, settings.pick("task", "trust_pickle", "trust_remote_code")], write)
    if not (plain.folder / "config.json").exists():
        return None
    borrowed = [f"The config was taken from {base.title}."] if base else []
    return as_origin(found, plain, [*borrowed, *companions.notes])


def _weight_names(found: Origin) -> list[str]:
    usual = weight_files(found.files)
    if found.named and found.named not in (*usual, "config.json"):
        return [found.named]
    loose = matching(found.files, [f"*{suffix}" for suffix in WEIGHT_SUFFIXES])
    loose = [name for name in loose if not matching([name], NOT_WEIGHTS)]
    if not usual and len(loose) > 1:
        raise BadInput(f"{found} holds several weight files: {', '.join(loose[:6])}. Give the path of one.")
    return usual or loose


def _needs_a_look(found: Origin, names: list[str]) -> bool:
    """A Hub model is taken to be plain, so that its weights are fetched only once all else is checked."""
    if found.folder is None:
        return False
    if "pytorch_model.bin" in names:
        return True
    indexed = [
        name for index in matching(names, ["*.json"]) for name in found.read_json(index).get("weight_map", {})
    ]
    return _wrapped(found, [*indexed, *(tensor.name for tensor in intact_tensors(found.folder, names))])


def _wrapped(found: Origin, names: Collection[str]) -> bool:
    return looks_wrapped(names, found.read_json("config.json").get("model_type", ""))


def _own_tensors(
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
    if layers := [name for name in outside if tensors[name].ndim > 1]:
        raise _no_place(found, layers, model)
    if len(set(unwrapped.names.values())) < len(unwrapped.names):
        raise BadInput(f"{found} holds some weights twice, with and without a wrapper. Save only one model.")
    notes = []
    if changed := [name for name, own in unwrapped.names.items() if name != own]:
        parts = {part for name in changed for part in name.split(".")} & WRAPPERS
        removed = [
            f"'{part}'" for part in (unwrapped.prefix, *(f"{part}." for part in sorted(parts))) if part
        ]
        notes.append(f"Removed {' and '.join(removed) or repr('module.')} from the names of the weights.")
    if outside:
        notes.append(f"Left out as no part of the model: {', '.join(outside[:4])}.")
    return {own: tensors[name] for name, own in unwrapped.names.items()}, notes


def _save(tensors: dict[str, Any], folder: Path) -> None:
    from safetensors.torch import save_file

    seen, apart = set(), {}
    for name, tensor in tensors.items():  # safetensors refuses tensors that share memory, as tied ones do.
        memory = tensor.untyped_storage().data_ptr()
        apart[name] = (tensor.detach().clone() if memory in seen else tensor.detach()).contiguous()
        seen.add(memory)
    save_file(apart, folder / "model.safetensors", metadata={"format": "pt"})


def _refuse_unused_layers(
    folder: Path, architecture: Architecture, found: Origin, settings: Settings
) -> None:
    """The config is another model's, so transformers may drop a head or a layer, and only log it."""
    try:
        model, report = architecture.model_class.from_pretrained(
            folder, config=architecture.config, ignore_mismatched_sizes=True, output_loading_info=True
        )
    except Exception as error:
        raise BadInput(
            f"transformers cannot load the weights of {found} ({first_line(error)}). Check --base and --task."
        ) from None
    vectors = {
        tensor.name for tensor in stored_tensors(folder, ["model.safetensors"]) if not tensor.shape[1:]
    }
    unused = sorted(
        name
        for name in report["unexpected_keys"]
        if name.endswith("weight") and name not in vectors and not any(part in name for part in PRETRAINING)
    )
    if settings.task and not task_type(settings.task).head:  # The user asked for the body alone.
        body = tuple(f"{child}." for child, _ in model.named_children())
        unused = [
            name for name in unused if name.removeprefix(f"{model.base_model_prefix}.").startswith(body)
        ]
    if unused:
        raise _no_place(found, unused, architecture.model_class.__name__)


def _no_place(found: Origin, names: list[str], model: str) -> BadInput:
    return BadInput(
        f"{found} has weights for which a {model} has no place: {', '.join(names[:4])}. "
        "Check --base, and say what the model does with --task. If the layers are your own, use --factory."
    )
