"""PEFT adapters, such as LoRA: finding and pinning the base that they are merged into."""

from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from onnxship.checkpoint.forms.assembly import Companions, Plain, RewriteSettings, fetched, rewritten
from onnxship.checkpoint.origin import Origin, locate
from onnxship.checkpoint.weights import refuse_quantized
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.model_files import ADAPTER_CONFIG, adapter_files, matching, weight_files
from onnxship.settings import Settings
from onnxship.settings.source import SNAPSHOT, could_be_hub_id, place

NAME_THE_BASE = "Name the base model with --base."


def is_adapter(found: Origin, settings: Settings) -> bool:
    if found.named and found.named not in (ADAPTER_CONFIG, *adapter_files(found.files)):
        return False
    if ADAPTER_CONFIG in found.files and weight_files(found.files) and not settings.base:
        # transformers would apply the adapter, and so perhaps for a second time.
        raise BadInput(
            f"{found} holds both a whole model and an adapter. If the adapter is merged already, remove "
            f"{ADAPTER_CONFIG}. If not, name the model to merge it into with --base."
        )
    return ADAPTER_CONFIG in found.files


def merge_adapter(found: Origin, settings: Settings) -> Origin:
    method = found.read_json(ADAPTER_CONFIG).get("peft_type", "PEFT")
    if not (names := adapter_files(found.files)):
        raise BadInput(
            f"{found} has no adapter_model.safetensors. Wait until it is written, or copy it again."
        )
    adapter = fetched(found, [ADAPTER_CONFIG, *matching(found.files, ["config.json"])], names)
    try:
        peft = version("peft")
    except PackageNotFoundError:
        raise BadInput(
            f"{found} is a {method} adapter, and merging it needs peft. "
            "Install onnxship with its peft extra, or run: pip install peft"
        ) from None

    base = locate(settings.base) if settings.base else _declared_base(found)
    refuse_quantized(base, "Name the float version of this base model with --base.")
    if "config.json" not in base.files or not weight_files(base.files):
        raise BadInput(f"{base} has no config.json and weights to merge the adapter into. {NAME_THE_BASE}")
    companions = Companions.gather(found, base, settings)
    model = fetched(base, ["config.json"], weight_files(base.files))
    options = RewriteSettings.of(settings)

    def write(folder: Path) -> Plain:
        progress.report("merging the adapter")
        from onnxship.checkpoint.forms.merging import write_merged

        architecture = write_merged(found, adapter, base, model, options, folder)
        companions.copy(
            folder, with_modules=architecture.same_kind, same_vocabulary=architecture.same_vocabulary
        )
        return Plain(notes=architecture.notes)

    noted = found.noting(f"The {method} adapter was merged into {base.title}.")
    sources = [adapter, model, companions.files, companions.modules]
    return rewritten(noted, sources, [peft, options], write, force=settings.force).noting(*companions.notes)


def _declared_base(found: Origin) -> Origin:
    config = found.read_json(ADAPTER_CONFIG)
    name = config.get("base_model_name_or_path")
    if not name or not isinstance(name, str):
        raise BadInput(f"The {ADAPTER_CONFIG} of {found} names no base model. {NAME_THE_BASE}")
    # An adapter from the Hub has no say over this machine's files.
    if found.folder and Path(name).exists():
        return locate(place(name))
    cached = SNAPSHOT.search(name.replace("\\", "/"))
    repo = cached["repo"].replace("--", "/") if cached else name
    if not could_be_hub_id(repo):
        raise BadInput(f"The adapter {found} was trained on {name}, which is not at hand. {NAME_THE_BASE}")
    try:
        return locate(repo, cached["commit"] if cached else config.get("revision"))
    except BadInput as error:
        raise BadInput(f"The base of the adapter {found} cannot be read: {error} {NAME_THE_BASE}") from None
