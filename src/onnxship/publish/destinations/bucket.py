"""A path in a bucket of S3, Google Cloud Storage or Azure, through obstore."""

import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from obstore import exceptions
from obstore.store import ObjectStore, from_url

from onnxship.core.credentials import quoted
from onnxship.core.errors import BadInput, OnnxshipError, OutsideFault, TransientFault
from onnxship.publish.destination import Upload
from onnxship.publish.pointer import RELEASES, Pointer, PointerDestination
from onnxship.publish.revision import Revision
from onnxship.settings.destination import POINTER

# The default limit, 30 s for a whole request, would cut off a large download. Plain HTTP is used only if the
# user's own endpoint says so.
CLIENT: Any = {"timeout": timedelta(days=1), "read_timeout": timedelta(minutes=5), "allow_http": True}
RETRIES: Any = {"max_retries": 3}
PART_BYTES = 16 << 20
"""S3 takes 10,000 parts, so a file may have 160 GB."""
REFUSED = (exceptions.AlreadyExistsError, exceptions.PreconditionError)
STATUS = re.compile(r"status code: (\d{3})")
LOG_IN = "Check the credentials, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and their rights there."


class Prefix(Revision):
    def __init__(self, store: ObjectStore, place: str, version: str | None) -> None:
        super().__init__(place, version)
        self._store, self._prefix = store, f"{RELEASES}/{version}/"

    def fetch(self, path: str, target: Path) -> bool:
        try:
            found = self._store.get(self._prefix + path)
        except FileNotFoundError:
            return False
        with target.open("wb") as file:
            file.writelines(found.stream())
        return True

    def stored_paths(self) -> Collection[str]:
        return [it["path"].removeprefix(self._prefix) for it in self._store.list(self._prefix).collect()]

    def stored_hash(self, path: str) -> str | None:
        """It was stored with the object. Whoever replaces the object drops it."""
        return self._store.get(self._prefix + path, options={"head": True}).attributes.get("sha256")


class Bucket(PointerDestination):
    @cached_property
    def _store(self) -> ObjectStore:
        return from_url(self.name, client_options=CLIENT, retry_config=RETRIES)

    @contextmanager
    def session(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, FileNotFoundError) as error:
            if getattr(error, "errno", None):  # A local file's. obstore's has no number.
                raise
            raise _translate(error, f"Could not {verb} {self.name}") from None

    def check(self) -> None:
        """Some servers take a condition and ignore it. Only a write that must fail shows that."""
        trial, refusals = f".onnxship-trial-{secrets.token_hex(4)}", 0
        stale = _condition(self._store.put(trial, b"first"))
        try:
            self._store.put(trial, b"second")
            for mode in ("create", stale):
                try:
                    self._store.put(trial, b"third", mode=mode)
                except REFUSED:
                    refusals += 1
        finally:
            with suppress(exceptions.PermissionDeniedError):  # Only --keep needs the right to delete.
                self._store.delete(trial)
        if refusals < 2:
            raise BadInput(
                f"The server of {self.name} ignores conditional writes (If-Match and If-None-Match), so two "
                "publishers could undo each other's work. Upgrade it, or choose another --push."
            )

    def at(self, version: str | None) -> Revision:
        return Prefix(self._store, self.name, version)

    def read_pointer(self) -> tuple[bytes | None, Any]:
        try:
            found = self._store.get(POINTER)
        except FileNotFoundError:
            return None, "create"
        token = _condition(found.meta)
        return bytes(found.bytes()), token

    def swap_pointer(self, pointer: Pointer, token: Any) -> bool:
        attributes = {"Content-Type": "application/json", "Cache-Control": "no-cache"}
        try:
            self._store.put(POINTER, pointer.text, mode=token, attributes=attributes)
        except REFUSED:
            return False
        return True

    def store(self, version: str, name: str, upload: Upload, sha256: str) -> None:
        key = f"{RELEASES}/{version}/{name}"
        self._store.put(key, upload.folder / name, attributes={"sha256": sha256}, chunk_size=PART_BYTES)

    def remove(self, version: str) -> None:
        if keys := [it["path"] for it in self._store.list(f"{RELEASES}/{version}/").collect()]:
            self._store.delete(keys)

    def stored_versions(self) -> list[str]:
        return [Path(it).name for it in self._store.list_with_delimiter(RELEASES)["common_prefixes"]]


def _condition(stored: Any) -> Any:
    """Lets a write replace only this very object. Google goes by its version, and the rest by its ETag."""
    return {key: stored[key] for key in ("e_tag", "version") if stored[key]}


def _translate(error: Exception, could_not: str) -> OnnxshipError:
    """Of a server's answer only the status and the code are quoted. The rest may repeat a key or a token."""
    text = str(error)
    if found := STATUS.search(text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        status, answer = int(found[1]), f"the server answered {found[1]}{f' {code[1]}' if code else ''}"
        if status == 404:
            return BadInput(f"{could_not}: {answer}. Create the bucket first, or check its name.")
        if status in (400, 401, 403):
            return BadInput(f"{could_not}: {answer}. {LOG_IN}")
        if status == 501:
            return BadInput(f"{could_not}: {answer}. It needs conditional writes. Choose another --push.")
        if status == 507:
            return OutsideFault(f"{could_not}: {answer}. Free some space. With --keep, old releases go.")
        return TransientFault(f"{could_not}: {answer}. Run again later.")
    if "redirect" in text.lower():
        return BadInput(f"{could_not}: the bucket is in another region. Set AWS_REGION to its region.")
    if "error sending request" in text or "body" in text:
        return TransientFault(
            f"{could_not}: the connection failed ({quoted(text)}). Check the network and the endpoint, and "
            "that there are credentials. Then run again."
        )
    return BadInput(f"{could_not}: {quoted(text)}. Check the address, and the variables of its service.")
