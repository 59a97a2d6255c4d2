"""What the user asks for. The command line, `ship()` and the catalog's schema are all made from this."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from onnxship.core.credentials import has_secret
from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.machine import describe_machine
from onnxship.core.manifest import Machine, Runtime
from onnxship.core.variants import DEFAULT_VARIANTS, PRUNED, VARIANTS, derived_from_fp32
from onnxship.runtimes.lineup import OLD_RUNTIME, survey
from onnxship.runtimes.target import Target
from onnxship.runtimes.targets import TARGETS
from onnxship.settings import values
from onnxship.settings.destination import DestinationName, kind_of
from onnxship.settings.source import Place, label_of, place
from onnxship.settings.values import option, shaping, some_of, split_names, trait

ALLOWABLE = split_names(
    "inputs, outputs, labels, variants, metric, embeddings, stale, files, runtimes, held, unfinished"
)
Allowed = Annotated[values.Names, AfterValidator(lambda names: names and some_of(ALLOWABLE, names))]
Variants = Annotated[values.Names, AfterValidator(lambda names: some_of(VARIANTS, names))]
Runners = Annotated[values.Names, AfterValidator(lambda names: tuple(map(str.lower, names)))]
Provider = Annotated[str, AfterValidator(lambda name: name.removesuffix("ExecutionProvider"))]
if TYPE_CHECKING:
    TargetName = str
else:
    TargetName = Annotated[Literal[*TARGETS], values.IN_ANY_CASE]


class Settings(BaseModel, extra="forbid", frozen=True):
    # Which checkpoint to take.
    source: Place = Field(description="A checkpoint folder or file, or a Hub model id.")
    task: str | None = shaping(None, "A Hub pipeline tag. Default: detected from the checkpoint.")
    revision: str | None = option(None, "A branch, tag or commit of a Hub source.")
    base: Place | None = option(None, "The config or base model of a state dict or an adapter.", "PATH|ID")
    processor: Place | None = option(None, "Where to take the tokenizer or processor from.", "PATH|ID")
    trust_remote_code: bool = option(False, "Run the Python code that comes with the checkpoint.")
    trust_pickle: bool = option(False, "Let a pickled checkpoint run code as it is read.")

    # The part to export, and the user's own code.
    part: Literal["embeddings"] | None = shaping(
        None, "Export only this part of the model: embeddings.", "NAME"
    )
    factory: values.Function | None = option(
        None, "Export the graphs that this function builds.", "FILE.py:FUNC"
    )
    preprocess: values.Function | None = option(
        None, "Turn rows into tensors with this function, not the tokenizer.", "FILE.py:FUNC"
    )
    include: values.LocalPaths = option((), "Ship this file in the release too.", "FILE...")

    # The rows.
    data: values.LocalPath | None = option(
        None, "Real samples to verify on: JSON Lines, CSV, Parquet, a folder and more.", "PATH"
    )
    columns: values.Pairs = option(
        {}, "Where the data keeps a value, as in text=review_body.", "NAME=COLUMN..."
    )
    max_samples: int = shaping(1000, "Use at most this many rows of the data.", "N", ge=1)
    seed: int = shaping(0, "Draw and split the rows another way.", "N", ge=0, lt=2**32)

    # Which files to make, and what they are held to.
    variants: Variants | None = shaping(
        None,
        f"Files that must all pass, from {', '.join(VARIANTS)}. Default: fp32, and int8 if it passes.",
        "A,B",
    )
    budget: values.Limits = shaping({}, "Change a limit of the gate, as in agreement=0.99.", "NAME=VALUE...")
    opset: int = shaping(18, "The ONNX opset to write.", "N", ge=14, le=23)
    max_length: int | None = shaping(
        None, "Cut texts at this many tokens, and Android's clips at this many samples.", "N", ge=8
    )
    name: values.Stem = shaping("model", "The stem of the ONNX file names.", "STEM")
    paths: values.Paths = shaping(
        {}, "Give a file the path that an app expects, as in recommended=model.onnx.", "FILE=PATH..."
    )
    metadata: values.Pairs = shaping({}, "Store this inside every ONNX file.", "KEY=VALUE...")
    raw_input: bool = shaping(False, "Also make one ONNX file that goes from raw data to the answer.")
    share_rows: int = shaping(0, "Publish this many of your rows as test vectors.", "N", ge=0)

    # What the recipe search aims at.
    goal: Literal["latency", "size"] = shaping(
        "latency", "What to make least within the budget.", "latency|size"
    )
    batch: values.Batch | None = shaping(
        None,
        "The batch to optimize and time: N real rows, or NxLENGTH. Default: one row, and for texts 8 too.",
        "N[xLENGTH]",
    )
    search_seconds: float = shaping(300, "The time limit of the search for each file.", "SECONDS", ge=0)
    recipe: values.LocalPath | None = option(
        None, "Skip the search: quantize as this release folder, or its recipe file, says.", "FILE"
    )

    # Where the files will run.
    target: TargetName = shaping("server", "Where the files will run.", "|".join(TARGETS))
    oldest_runtime: values.RuntimeVersion | None = shaping(
        None,
        "The oldest ONNX Runtime that must run the files. Default: 1.17 for android, 1.21 for web.",
        "VERSION",
    )
    runner: Runners = shaping(
        (),
        "A runtime in which files must pass too, such as webgpu, openvino, avx2 or onnxruntime-1.20.",
        "NAME...",
    )
    max_size: float | None = shaping(None, "Release no file above this size.", "MB", gt=0)
    provider: Provider = shaping(
        "CPU", "The execution provider to verify and benchmark on, such as CUDA.", "NAME"
    )
    copy_to: values.LocalPath | None = option(
        None, "Also put the model, its vocabulary and its config into this folder.", "DIR"
    )

    # Where the release is published, and what it may change there.
    push: DestinationName | None = option(
        None,
        "Publish to a folder (./shipped), a bucket (s3://bucket/name), MLflow (models:/name) "
        "or a Hub repo (namespace/name).",
        "DESTINATION",
    )
    public: bool = option(False, "Publish to a public Hub repo. Default: a private one.")
    pull_request: bool = option(False, "Open a pull request on the Hub, and leave the main branch alone.")
    keep: int | None = option(None, "After publishing, delete all but the last N releases.", "N", ge=1)
    allow: Allowed = option((), f"Go on despite what would stop the release: {', '.join(ALLOWABLE)}.", "A,B")
    publish_upgrades: bool = option(False, "Publish even if only the libraries changed.")

    # The run itself.
    out: values.LocalPath | None = option(None, "The release folder. Default: releases/<model>.", "DIR")
    threads: int | None = option(None, "Threads to run models on. Default: one a core.", "N", ge=1)
    timeout: float = option(3600, "Seconds that one step may take.", "SECONDS", gt=0)
    force: bool = option(False, "Redo every step, whatever the store holds.")

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(options)
        except ValidationError as invalid:
            raise BadInput(first_wrong_option(invalid)[1]) from None

    @model_validator(mode="before")
    @classmethod
    def _revision_in_address(cls, options: Any) -> Any:
        source = options.get("source") if isinstance(options, dict) else None
        with suppress(ValueError):  # The field's own validator reports it.
            if isinstance(source, str) and not Path(named := place(source)).is_absolute() and "@" in named:
                repo, revision = named.split("@", 1)
                return options | {"source": repo, "revision": options.get("revision") or revision}
        return options

    @field_validator("public", "pull_request", "keep")
    @classmethod
    def _suits_the_destination(cls, value: object, info: ValidationInfo) -> object:
        if value and (push := info.data.get("push")):
            if info.field_name == "keep" and kind_of(push) == "hub":
                raise ValueError(f"{push} is a Hub repo, which keeps every commit. Leave it out")
            if info.field_name != "keep" and kind_of(push) != "hub":
                raise ValueError(f"only a Hub repo has that, and {push} is none. Leave it out")
        return value

    def pick(self, *options: str) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(options))

    @property
    def is_onnx_file(self) -> bool:
        return self.is_local and self.source.lower().endswith(".onnx") and not self.part

    @property
    def recorded(self) -> dict[str, Any]:
        """The options that shape the files and were changed, so that a new option alone changes nothing."""
        names = {name for name, field in type(self).model_fields.items() if trait(field, "recorded")}
        return self.model_dump(mode="json", include=names, exclude_defaults=True)

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_absolute()

    @property
    def hub_repo(self) -> str | None:
        """The destination, if it is one."""
        return self.push if self.push and kind_of(self.push) == "hub" else None

    @property
    def label(self) -> str:
        return label_of(self.source)

    @property
    def folder(self) -> Path:
        return self.out or Path("releases", self.label).resolve()

    @property
    def derived_variants(self) -> tuple[str, ...]:
        return derived_from_fp32(self.variants or DEFAULT_VARIANTS)

    @property
    def prunes(self) -> bool:
        return PRUNED in self.derived_variants

    @property
    def fp32_only(self) -> bool:
        return not self.derived_variants

    @property
    def batch_shape(self) -> tuple[int, int | None] | None:
        if self.batch is None:
            return None
        rows, _, length = self.batch.partition("x")
        return int(rows), int(length) if length else None

    @property
    def default_target(self) -> Target:
        """Without `oldest_runtime`, which an export does not depend on."""
        return TARGETS[self.target]()

    @property
    def resolved_target(self) -> Target:
        """Without `oldest_runtime`, the files are written for the target's, or an older one in `runner`."""
        named = [old[1] for old in map(OLD_RUNTIME.fullmatch, self.runner) if old]
        versions = filter(None, [self.default_target.oldest_runtime, *named])
        return TARGETS[self.target](oldest_runtime=self.oldest_runtime or min(versions, default=None))

    @property
    def fixed_shapes(self) -> bool:
        """Whether every input has one shape, with a batch of one. It is all that tasks know of a target."""
        return self.default_target.fixed_shapes

    @property
    def insists_on_pillow(self) -> bool:
        """A raw-input file resizes as Pillow does, and so must the reference that it is held to."""
        return self.raw_input and find_spec("torchvision") is not None

    @property
    def machine(self) -> Machine:
        return describe_machine(self.threads).model_copy(update={"provider": self.provider})

    @property
    def runtimes(self) -> list[Runtime]:
        """Those that the files are to be proven in, each with its version or why it cannot run here."""
        return survey(self.resolved_target, self.machine, self.runner)


def first_wrong_option(invalid: ValidationError) -> tuple[str, str]:
    """Its name, and what is wrong with it in the user's terms."""
    error = invalid.errors()[0]
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        return name, f"There is no option '{name}'. {did_you_mean(name, Settings.model_fields)}"
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    shown = "" if has_secret(error["input"]) else f" {error['input']!r}"
    return name, f"Bad value{shown} for {name.replace('_', '-')}: {cause.rstrip('.')}."
