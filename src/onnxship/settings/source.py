"""Which checkpoint to take."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic import Field, field_validator, model_validator

from onnxship.settings.base import Options, could_be_hub_id, option

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".ckpt", ".pt", ".pth.tar", ".pth")
MODEL_SUFFIXES = (*WEIGHT_SUFFIXES, ".onnx")
HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
HUB_PAGE = re.compile(
    r"/(?!(?:datasets|spaces|collections)/)(?P<repo>[\w.-]+(?:/[\w.-]+)??)"
    r"(?:/(?:tree|commit)/(?P<tree>[^/]+)|/(?:blob|resolve)/(?P<blob>[^/]+)/[^/]+)?/?",
    re.ASCII,
)
SNAPSHOT = re.compile(r"(?:^|/)models--(?P<repo>[^/]+)(?:/snapshots/(?P<commit>[0-9a-f]{40}))?/?$")
"""A model's folder in the Hub cache."""


class SourceOptions(Options):
    source: str = Field(min_length=1, description="A checkpoint folder or file, or a Hub model id.")
    task: str | None = option(
        None, "A Hub pipeline tag. Default: detected from the checkpoint.", recorded=True
    )
    revision: str | None = option(None, "A branch, tag or commit of a Hub source.")
    base: str | None = option(
        None, "The config or base model of a state dict or an adapter.", metavar="PATH|ID", min_length=1
    )
    processor: str | None = option(
        None, "Where to take the tokenizer or processor from.", metavar="PATH|ID", min_length=1
    )
    trust_remote_code: bool = option(False, "Run the Python code that comes with the checkpoint.")
    trust_pickle: bool = option(False, "Let a pickled checkpoint run code as it is read.")

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_absolute()

    @property
    def label(self) -> str:
        return label_of(self.source)

    @model_validator(mode="before")
    @classmethod
    def _revision_in_address(cls, options: Any) -> Any:
        source = options.get("source") if isinstance(options, dict) else None
        with suppress(ValueError):  # The field's own validator reports it.
            if isinstance(source, str) and not Path(named := place(source)).is_absolute() and "@" in named:
                repo, revision = named.split("@", 1)
                return options | {"source": repo, "revision": options.get("revision") or revision}
        return options

    @field_validator("source", "base", "processor", mode="before")
    @classmethod
    def _pin_place(cls, given: object) -> object:
        return place(given) if isinstance(given, str | Path) and given != "" else given


def place(given: str | Path) -> str:
    """An absolute path, or a Hub id with `@revision` if one is named."""
    if isinstance(given, str) and _is_address(given):
        return _hub_address(given)
    repo = str(given).split("@")[0]
    is_file_name = "/" not in repo and repo.endswith(MODEL_SUFFIXES)
    try:
        path = Path(given).expanduser()
        if isinstance(given, str) and could_be_hub_id(repo) and not is_file_name and not path.exists():
            return given
        # In the Hub cache a file is a link to a blob, whose name and neighbours say nothing.
        return str(path.parent.resolve() / path.name if path.is_file() else path.resolve())
    except RuntimeError:
        raise ValueError("it starts with the home folder of a user who does not exist") from None
    except OSError as error:
        raise ValueError(
            f"it cannot be read ({error.strerror}); check the path and its permissions"
        ) from None


def label_of(source: str) -> str:
    """The model's short name, for runs, artifacts and the default folder."""
    if _is_address(source):
        with suppress(ValueError):
            source = _hub_address(source)
    path = Path(source if Path(source).is_absolute() else source.partition("@")[0])
    if cached := SNAPSHOT.search(path.as_posix()):
        return cached["repo"].split("--")[-1]
    name = path.name
    if path.is_absolute():
        name = next((name.removesuffix(end) for end in MODEL_SUFFIXES if name.endswith(end)), name) or name
    says_nothing = re.fullmatch(r"checkpoint(-\d+)?|(pytorch_|adapter_)?model|best|final|last", name)
    folder = path.parent.parent if path.parent.name == "onnx" and path.suffix == ".onnx" else path.parent
    return f"{folder.name}-{name}" if says_nothing and folder.name else name


def _is_address(source: str) -> bool:
    return "://" in source or source.split("/")[0] in HUB_HOSTS


def _hub_address(address: str) -> str:
    url = urlsplit(address if "://" in address else f"https://{address}")
    page = HUB_PAGE.fullmatch(url.path) if url.hostname in HUB_HOSTS else None
    if page is None:
        raise ValueError(
            "an address must be a model's own page, such as https://huggingface.co/owner/model; "
            "download anything else, and give its path"
        )
    revision = page["tree"] or page["blob"]
    return f"{page['repo']}@{unquote(revision)}" if revision else page["repo"]
