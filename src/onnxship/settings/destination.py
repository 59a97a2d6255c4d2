"""The name of a destination, as the user gives it: a Hub repo, a folder, a bucket or a model in MLflow."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator

from onnxship.core.credentials import has_secret
from onnxship.core.errors import BadInput
from onnxship.core.paths import expanded, is_address
from onnxship.settings.values import REPO_ID

Kind = Literal["hub", "folder", "bucket", "mlflow"]
POINTER = "onnxship-live.json"
"""In a folder or a bucket, the file that names the live release."""
MLFLOW_PREFIX, ALIAS = "models:/", "live"
BUCKET = re.compile(r"(s3a?|gs|az|azure|abfss?|adl)://([\w.@-]+)((?:/[^#%\\]*)?)", re.IGNORECASE)
MLFLOW_MODEL = re.compile(rf"(?i:models):/+(\w[\w. -]*)(?:@{ALIAS})?/?")
CHOICES = (
    "give a folder (./shipped, /srv/models/name), a bucket (s3://bucket/name, gs://, az://), "
    "a model in MLflow (models:/name) or a Hub repo (namespace/name)"
)


def destination(given: object) -> str:
    """The one spelling of it, in which a folder is an absolute path.

    What could be a Hub repo is one, whatever lies in the working directory.
    """
    text = os.fspath(given) if isinstance(given, os.PathLike) else str(given).strip()
    if has_secret(text):
        raise ValueError(
            "it seems to have a password or a key in it. Give the address alone, and put the credentials "
            "into the environment or a Prefect block"
        )
    if bucket := BUCKET.fullmatch(text):
        folders = [part for part in bucket[3].split("/") if part]
        if {".", ".."} & set(folders):
            raise ValueError("a path in a bucket has no '.' or '..'")
        return "/".join([f"{bucket[1].lower()}://{bucket[2]}", *folders])
    if text.lower().startswith(MLFLOW_PREFIX):
        if not (model := MLFLOW_MODEL.fullmatch(text)):
            raise ValueError(f"name the model alone, as in models:/sentiment. Its alias is always '{ALIAS}'")
        return f"{MLFLOW_PREFIX}{model[1]}"
    if text.lower().startswith("file:/"):
        if (url := urlsplit(text, allow_fragments=False)).netloc not in ("", "localhost"):
            raise ValueError("give the absolute path after file://, as in file:///srv/models/name, or a path")
        text = unquote(url.path)
    if re.match(r"/?[A-Za-z]:[\\/]|\\\\", text):
        raise ValueError("it is a Windows path. Give the folder where it is mounted, as in /mnt/models/name")
    if is_address(text):
        raise ValueError(CHOICES)
    if isinstance(given, os.PathLike) or re.match(r"/|~|\.\.?(/|$)", text):
        return str(expanded(text).resolve())
    if REPO_ID.fullmatch(text):
        return text
    if text and os.path.isfile(os.path.join(text, POINTER)):  # noqa: PTH113, PTH118  These never raise.
        return str(Path(text).resolve())
    raise ValueError(CHOICES)


def parse_destination(given: object) -> str:
    """For a command or a form that takes nothing else."""
    try:
        return destination(given)
    except ValueError as problem:
        raise BadInput(f"Bad destination{'' if has_secret(given) else f' {given!r}'}: {problem}.") from None


def kind_of(name: str) -> Kind:
    if name.startswith(MLFLOW_PREFIX):
        return "mlflow"
    return "folder" if name.startswith("/") else "bucket" if BUCKET.fullmatch(name) else "hub"


DestinationName = Annotated[str, BeforeValidator(destination)]
