"""Weights that transformers cannot load as they are: in a file of their own, or behind a wrapper's prefix."""

from collections.abc import Collection
from pathlib import Path

from onnxship.checkpoint.forms.assembly import Companions, Plain, RewriteSettings, fetched, rewritten
from onnxship.checkpoint.forms.keys import looks_wrapped
from onnxship.checkpoint.origin import Origin, locate
from onnxship.checkpoint.weights import intact_tensors, refuse_low_precision
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.model_files import matching, weight_files
from onnxship.settings import Settings
from onnxship.settings.source import WEIGHT_SUFFIXES

NOT_WEIGHTS = ("training_args.bin", "optimizer*", "scheduler*", "scaler*", "rng_state*", "random_states*")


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
    weights, config_path = fetched(found, [], names), fetched(owner, [config])[config]
    options = RewriteSettings.of(settings)

    def write(folder: Path) -> Plain:
        """It writes nothing if the weights turn out to be plain."""
        progress.report("reading the state dict")
        from onnxship.checkpoint.forms.tensors import read_weights, write_weights

        stored = read_weights(weights[names[0]].parent, names, trust_pickle=options.trust_pickle)
        refuse_low_precision(found, stored.weights)
        if in_place and stored.bare and not _wrapped(found, stored.weights):
            return Plain()

        from onnxship.checkpoint.forms.architecture import Architecture, own_tensors

        architecture = Architecture.of(config_path, owner, options.task, options)
        tensors, renamed = own_tensors(stored.weights, architecture, found)
        if in_place and stored.bare and not renamed:
            return Plain()
        if not in_place:
            architecture.fit({name: tensor.shape for name, tensor in tensors.items()})
        companions.copy(
            folder, with_modules=architecture.same_kind, same_vocabulary=architecture.same_vocabulary
        )
        write_weights(tensors, folder)
        architecture.write(folder)
        if not in_place:  # The config is another model's, and may have no place for a head or a layer.
            architecture.load(folder, found, dtype="auto")
        return Plain(notes=[*stored.notes, *renamed, *architecture.notes])

    sources = [weights, {"config.json": config_path}, companions.files, companions.modules]
    plain = rewritten(found, sources, [in_place, options], write, force=settings.force)
    borrowed = [f"The config was taken from {base.title}."] if base else []
    return plain.noting(*borrowed, *companions.notes) if "config.json" in plain.files else None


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
    return _wrapped(found, [*indexed, *intact_tensors(found.folder, names)])


def _wrapped(found: Origin, names: Collection[str]) -> bool:
    return looks_wrapped(names, found.read_json("config.json").get("model_type", ""))
