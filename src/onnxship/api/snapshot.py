"""Write a model that is still in use to disk for the other processes, and check that this loses nothing."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Protocol

from onnxship.core.credentials import has_secret
from onnxship.core.errors import BadInput, explained
from onnxship.core.home import SNAPSHOTS
from onnxship.core.paths import expanded, is_address
from onnxship.settings.source import label_of

RESUME_FILES = ("optimizer*", "scheduler*", "scaler*", "rng_state*", "trainer_state.json", "global_step*")
TOLERANCE = 0.02
"""Between two forward() passes, as a share of the largest value. They may both run in 16 bits."""


class Saveable(Protocol):
    """A transformers model, tokenizer or processor."""

    @property
    def save_pretrained(self) -> Callable[..., object]: ...


@contextmanager
def live_model(
    model: object, tokenizer: Saveable | None, options: Mapping[str, Any], *, keep: bool
) -> Iterator[Path]:
    """The model as a checkpoint folder, beside its release or else in the working directory."""
    out, model = options.get("out"), _unwrapped(model)
    beside = expanded(out).parent if out and not (keep or is_address(out)) else Path()
    kind = getattr(getattr(model, "config", None), "model_type", None) or type(model).__name__
    push = "" if has_secret(options.get("push")) else str(options.get("push") or "")
    destination = str(Path(out).resolve()) if out else push
    with snapshot(model, tokenizer, beside, label_of(destination) or kind, keep=keep) as folder:
        check_forward(model, options)
        yield folder


@contextmanager
def snapshot(
    model: object, tokenizer: Saveable | None, beside: Path, name: str, *, keep: bool, prefix: str = ""
) -> Iterator[Path]:
    """A folder called `name` with a live model, or with a copy of a Trainer's checkpoint if given its path.

    If the block fails, the folder stays: it may be all that is left of the training.
    """
    root = beside.resolve() / SNAPSHOTS
    with explained("saving the model"):
        root.mkdir(parents=True, exist_ok=True)
        folder = Path(mkdtemp(prefix=f"{prefix}{datetime.now():%Y%m%d-%H%M%S}-", dir=root)) / name
        folder.parent.chmod(root.stat().st_mode)  # A worker may run as another user.
        if isinstance(model, Path):
            shutil.copytree(model, folder, ignore=shutil.ignore_patterns(*RESUME_FILES))
        else:
            _save(_unwrapped(model), folder)
    try:
        if tokenizer is not None:
            if not hasattr(tokenizer, "save_pretrained"):
                raise BadInput(f"A {type(tokenizer).__name__} is no tokenizer or processor of transformers.")
            with explained("saving the tokenizer"):
                tokenizer.save_pretrained(folder)
        yield folder
    except BaseException as error:
        error.add_note(f"The model is saved in {folder}")
        raise
    if not keep:
        shutil.rmtree(folder.parent)
        with suppress(OSError):
            root.rmdir()


def _save(model: Any, folder: Path) -> None:
    # Saving writes the class and the dtype into the configs of the model and of its parts.
    configs = {id(part.config): part.config for part in model.modules() if hasattr(part, "config")}
    before = [(vars(it), dict(vars(it))) for it in configs.values() if hasattr(it, "to_dict")]
    try:
        model.save_pretrained(folder)
    finally:
        for attributes, original in before:
            attributes.clear()
            attributes.update(original)


def check_forward(model: Any, options: Mapping[str, Any]) -> None:
    """Refuse a model whose own forward() answers otherwise than that of transformers' class.

    A checkpoint holds no code, so the stock class ships. Only here, in the training process, are both at
    hand. A subclass that only computes another loss gives the same logits, and passes.
    """
    import torch

    if options.get("factory") or options.get("part"):
        return  # A factory builds the user's own class, and a part has no use for its forward().
    model = _unwrapped(model)
    if getattr(getattr(model, "config", None), "auto_map", None) or not (stock := _stock_class(type(model))):
        return
    modes, differs = {module: module.training for module in model.modules()}, False
    try:
        # A forward() that needs other inputs cannot be compared.
        with suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]):
            inputs = _inputs(model.eval())
            differs = _differs(type(model).forward(model, **inputs), stock.forward(model, **inputs)[0])
    finally:
        for module, training in modes.items():
            module.training = training
    if differs:
        raise BadInput(
            f"The forward() of {type(model).__name__} answers otherwise than that of {stock.__name__}, which "
            "is what a saved checkpoint loads as. Ship the saved weights with a factory (--factory)."
        )


def _unwrapped(model: Any) -> Any:
    """From under DistributedDataParallel and torch.compile."""
    while not hasattr(type(model), "save_pretrained"):
        inner = next((getattr(model, name) for name in ("_orig_mod", "module") if hasattr(model, name)), None)
        if inner is None:
            raise BadInput(
                f"A {type(model).__name__} has no save_pretrained(). Give a transformers model, a folder or "
                "a Hub id. For a network of your own, save its weights and name a factory."
            )
        model = inner
    return model


def _stock_class(own: type[Any]) -> Any:
    """The class of transformers that would be loaded. None if its forward() is the model's anyway."""
    import transformers

    parents: list[Any] = [it for it in own.__mro__ if it.__module__.startswith("transformers.")]
    stock = next((it for it in parents if "forward" in vars(it)), None)
    if stock is None and parents and "For" in own.__name__:  # As from BertPreTrainedModel.
        family = parents[0].__name__.removesuffix("PreTrainedModel")
        stock = getattr(transformers, f"{family}For{own.__name__.rpartition('For')[2]}", None)
    return None if stock is None or stock.forward is own.forward else stock


def _inputs(model: Any) -> dict[str, Any]:
    import torch

    if model.main_input_name == "input_ids":
        tokens = torch.arange(3, 11, device=model.device)[None]
        decoder = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
        return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), **decoder}
    side = getattr(model.config, "image_size", 224)
    picture = (getattr(model.config, "num_channels", 3), side, side)
    shape = picture if "pixel" in model.main_input_name else (16000,)
    return {model.main_input_name: torch.randn(1, *shape).to(model.device, model.dtype)}


def _differs(given: Any, expected: Any) -> bool:
    """Probabilities in the place of logits are the same answer."""
    outputs = given.values() if isinstance(given, Mapping) else given if isinstance(given, tuple) else [given]
    alike = [it for it in outputs if getattr(it, "shape", None) == expected.shape]
    forms = (expected, expected.softmax(-1), expected.log_softmax(-1), expected.sigmoid())
    return bool(alike) and not any(
        (output - form).abs().max() <= TOLERANCE * form.abs().max() for output in alike for form in forms
    )
