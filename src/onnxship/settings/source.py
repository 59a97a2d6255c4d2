"""The name of a checkpoint, as the user gives it: a path, a Hub id or the address of a model's page."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator, Field

from onnxship.settings.values import REPO_ID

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


def could_be_hub_id(name: str) -> bool:
    """The oldest models, such as gpt2, have no namespace."""
    return bool(REPO_ID.fullmatch(name if "/" in name else f"namespace/{name}"))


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


def _read_place(given: object) -> object:
    return place(given) if isinstance(given, str | Path) and given != "" else given


Place = Annotated[str, Field(min_length=1), BeforeValidator(_read_place)]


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
