"""Write a model that is still in use to disk, where the other processes can read it."""

import copy
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Protocol

from onnxship.api.own_forward import refuse_own_forward
from onnxship.core.errors import BadInput, explained
from onnxship.core.home import SNAPSHOTS
from onnxship.core.paths import expanded, is_address
from onnxship.settings.source import label_of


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
    destination = str(Path(out).resolve()) if out else options.get("push") or ""
    name = label_of(destination) or kind
    with snapshot(beside, name, lambda folder: save_model(model, folder), tokenizer, keep=keep) as folder:
        check_forward(model, options)
        yield folder


@contextmanager
def snapshot(
    beside: Path,
    name: str,
    save: Callable[[Path], None],
    tokenizer: Saveable | None,
    *,
    keep: bool,
    prefix: str = "",
) -> Iterator[Path]:
    """A folder called `name` that `save` fills. If the block fails, it may be all that is left of the run."""
    root = beside.resolve() / SNAPSHOTS
    with explained("saving the model"):
        root.mkdir(parents=True, exist_ok=True)
        folder = Path(mkdtemp(prefix=f"{prefix}{datetime.now():%Y%m%d-%H%M%S}-", dir=root)) / name
        folder.parent.chmod(root.stat().st_mode)  # A worker may run as another user.
        save(folder)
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


def save_model(model: object, folder: Path) -> None:
    saveable = _unwrapped(model)
    # Saving writes the class and the dtype into the configs of the model and of its parts.
    configs = {id(part.config): part.config for part in saveable.modules() if hasattr(part, "config")}
    before = [
        (vars(config), copy.copy(vars(config))) for config in configs.values() if hasattr(config, "to_dict")
    ]
    try:
        saveable.save_pretrained(folder)
    finally:
        for attributes, original in before:
            attributes.clear()
            attributes.update(original)


def check_forward(model: object, options: Mapping[str, Any]) -> None:
    """A factory builds the user's own class, and a part has no use for its forward()."""
    if not (options.get("factory") or options.get("part")):
        refuse_own_forward(_unwrapped(model))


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
