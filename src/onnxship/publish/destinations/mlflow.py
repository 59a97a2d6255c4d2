"""A model in MLflow's registry. A release is one of its versions, and the alias `live` marks the live one.

The log and the holds are tags of the versions. An alias cannot be moved conditionally, so a publisher looks
before it moves the alias, notes its move, and looks again. Of two that meet, at least one sees the other.
"""

import json
import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import quote

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric

from onnxship.core.credentials import has_secret, quoted
from onnxship.core.errors import BadInput, OutsideFault, TransientFault
from onnxship.core.integrity import read_manifest
from onnxship.core.store import scratch_folder
from onnxship.publish.destination import ABANDONED_AFTER, Destination, Move, Upload
from onnxship.publish.holds import Holds
from onnxship.publish.revision import Revision
from onnxship.release.mlflow_model import RELEASE, metrics_of, write_model
from onnxship.release.result import Published
from onnxship.settings.destination import ALIAS, MLFLOW_PREFIX

ADDRESSES = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")
TAG, SIZES, HOLD, WENT_LIVE = "onnxship.release", "onnxship.sizes", "onnxship.holds", "onnxship.live."
"""The last ends in the move's number, and its value is the time."""
MODEL = "model"


class State(NamedTuple):
    versions: dict[str, Any]
    """Those that onnxship made, by their numbers."""
    aliases: dict[str, str]

    @property
    def live(self) -> str | None:
        return self.aliases.get(ALIAS)

    @property
    def moves(self) -> list[tuple[int, Move]]:
        """With their numbers, the newest first. Workers' clocks may differ, so the numbers give the order."""
        moves = [
            (int(key.removeprefix(WENT_LIVE)), Move(version=number, tag=version.tags[TAG], time=value))
            for number, version in self.versions.items()
            for key, value in version.tags.items()
            if key.startswith(WENT_LIVE)
        ]
        return sorted(moves, key=lambda move: (move[0], move[1].time), reverse=True)


class Version(Revision):
    def __init__(self, client: MlflowClient, place: str, found: Any) -> None:
        super().__init__(place, found and str(found.version))
        self._client, self._found = client, found
        self._listings: dict[str, list[Any]] = {}

    def fetch(self, path: str, target: Path) -> bool:
        if self._size(path) is None:
            return False
        with TemporaryDirectory(dir=target.parent) as scratch:
            stored = f"{MODEL}/{RELEASE}/{path}"
            Path(self._client.download_artifacts(self._found.run_id, stored, scratch)).rename(target)
        return True

    def stored_paths(self) -> Collection[str]:
        return [path for path in self._sizes_at_upload if self._size(path) is not None]

    def stored_hash(self, path: str) -> str | None:
        """MLflow has no hashes. The manifest's stands while the file has the size that it was given."""
        return self.listed.get(path) if self._size(path) == self._sizes_at_upload[path] else None

    @cached_property
    def _sizes_at_upload(self) -> dict[str, int]:
        return json.loads(self._found.tags[SIZES])

    def _size(self, path: str) -> int | None:
        stored = f"{MODEL}/{RELEASE}/{path}"
        if (folder := stored.rpartition("/")[0]) not in self._listings:
            self._listings[folder] = self._client.list_artifacts(self._found.run_id, folder)
        return next((it.file_size or 0 for it in self._listings[folder] if it.path == stored), None)


class Registry(Destination):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._model = name.removeprefix(MLFLOW_PREFIX)

    @contextmanager
    def session(self, verb: str) -> Iterator[None]:
        could_not = f"Could not {verb} {self.name}"
        if not os.environ.get(ADDRESSES[0]):  # MLflow would make a database in the working directory.
            raise BadInput(f"{could_not}: set {ADDRESSES[0]} to the address of your MLflow server.")
        if variable := next((name for name in ADDRESSES if has_secret(os.environ.get(name))), None):
            raise BadInput(
                f"{could_not}: {variable} has a password in it, which MLflow would write into logs. Give the "
                "address alone, with MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
            )
        try:
            self._client = MlflowClient()
            yield
        except (MlflowException, OSError) as error:
            if getattr(error, "errno", None):  # A local file's. Those of the HTTP library have no number.
                raise
            raise _translate(error, could_not) from None

    def check(self) -> None:
        """MLflow cannot be asked whether a write would be allowed."""
        self._seen  # noqa: B018

    # Reading

    def _look(self) -> State:
        """The alias is read last, so the log is never ahead of it."""
        search = partial(self._client.search_model_versions, f"name = '{self._model}'")
        found = list(page := search())
        while page.token:
            found += (page := search(page_token=page.token))
        if not found:
            return State({}, {})
        aliases = self._client.get_registered_model(self._model).aliases
        state = State({str(it.version): it for it in found}, {key: str(it) for key, it in aliases.items()})
        if state.live and state.live not in state.versions:
            state.versions[state.live] = self._client.get_model_version(self._model, state.live)
        if state.live and TAG not in state.versions[state.live].tags:
            raise BadInput(
                f"The alias '{ALIAS}' of {self.name} is on version {state.live}, which is not onnxship's and "
                "cannot be compared or restored. Remove the alias, or choose another --push."
            )
        return State({number: it for number, it in state.versions.items() if TAG in it.tags}, state.aliases)

    @cached_property
    def _seen(self) -> State:
        return self._look()

    @cached_property
    def live(self) -> Revision:
        return self.at(self._seen.live)

    @property
    def holds(self) -> Holds:
        tags = (version.tags[HOLD] for version in self._seen.versions.values() if HOLD in version.tags)
        return Holds(holds=[hold for text in tags for hold in Holds.parse(text.encode(), self.name).holds])

    @cached_property
    def log(self) -> list[Move]:
        """With the move that nobody has noted: one by hand, or that of a publisher that was killed."""
        moves, live = [move for _, move in self._seen.moves], self._seen.versions.get(self._seen.live or "")
        if live is None or (moves and moves[0].version == str(live.version)):
            return moves
        changed = datetime.fromtimestamp(live.last_updated_timestamp / 1000, UTC)
        changed = max([changed, *(move.time for move in moves[:1])])  # MLflow does not date an alias.
        return [Move(version=str(live.version), tag=live.tags[TAG], time=changed), *moves]

    def at(self, version: str | None) -> Revision:
        return Version(self._client, self.name, self._seen.versions[version] if version else None)

    # Writing

    def confirm(self) -> Published:
        live, moves = str(self._seen.live), self._seen.moves
        if not moves or moves[0][1].version != live:
            self._note_move(live)
        return self._published(live, self.live.tag, changed=False)

    def put(self, upload: Upload, holds: Holds, warnings: Sequence[str]) -> Published:
        same = (self.at(number) for number, it in self._seen.versions.items() if it.tags[TAG] == upload.tag)
        stored = next((it.version for it in same if upload.is_whole_in(it)), None)
        self._make_live(version := stored or self._register(upload, warnings), holds)
        return self._published(version, upload.tag, changed=True, warnings=warnings)

    def restore(self, old: Revision, holds: Holds) -> Published:
        if old.version == self.live.version:
            return self.confirm()
        self._make_live(version := str(old.version), holds)
        return self._published(version, old.tag, changed=True)

    def delete(self, versions: Collection[str]) -> None:
        """One that is in other use stays. `mlflow gc` frees the files of the deleted runs."""
        long_ago = (self.log[0].time - ABANDONED_AFTER).timestamp() * 1000
        was_live = {move.version for move in self.log}
        for number, version in self._seen.versions.items():
            if number in versions or (number not in was_live and version.creation_timestamp < long_ago):
                self._refuse_if_moved(now := self._look())
                if number not in now.aliases.values() and not self._is_promoted(version):
                    self._client.delete_model_version(self._model, number)
                    self._client.delete_run(version.run_id)

    def _is_promoted(self, version: Any) -> bool:
        """To a stage, or as a copy in another model, which has no files of its own."""
        of_its_run = self._client.search_model_versions(f"run_id = '{version.run_id}'")
        return version.current_stage not in (None, "", "None") or len(of_its_run) > 1

    def _register(self, upload: Upload, warnings: Sequence[str]) -> str:
        """The version is made last, so each version is whole."""
        client, manifest = self._client, read_manifest(upload.folder)
        assert manifest
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "onnxship"
        if client.get_experiment_by_name(name) is None:
            with _unless_there():
                client.create_experiment(name)
        experiment: Any = client.get_experiment_by_name(name)
        run = client.create_run(experiment.experiment_id, run_name=f"{self._model} {upload.tag}").info
        with scratch_folder() as model:
            write_model(model, upload.folder, upload.hashes, run.run_id)
            client.log_artifacts(run.run_id, str(model), MODEL)
        now = int(time.time() * 1000)
        client.log_batch(run.run_id, [Metric(*item, now, 0) for item in metrics_of(manifest).items()])
        client.set_terminated(run.run_id)
        sizes = {name: (upload.folder / name).stat().st_size for name in upload.hashes}
        tags = {TAG: upload.tag, SIZES: json.dumps(sizes)}
        with _unless_there():
            client.create_registered_model(self._model)
        source, description = f"{run.artifact_uri}/{MODEL}", "\n\n".join([upload.title, *warnings])
        made = client.create_model_version(self._model, source, run.run_id, tags, description=description)
        if not upload.is_whole_in(Version(client, self.name, made)):
            raise TransientFault(f"The files that {self.name} stored are not the release's. Run again.")
        return str(made.version)

    def _make_live(self, version: str, holds: Holds) -> None:
        """The holds come first. After a kill, a release may be held and still live, but never the reverse."""
        self._refuse_if_moved(self._look())
        for number, found in self._seen.versions.items():
            own = Holds(holds=[hold for hold in holds.holds if hold.commit == number])
            if own.holds and own.model_dump_json() != found.tags.get(HOLD):
                self._client.set_model_version_tag(self._model, number, HOLD, own.model_dump_json())
            elif HOLD in found.tags and not own.holds:
                self._client.delete_model_version_tag(self._model, number, HOLD)
        self._client.set_registered_model_alias(self._model, ALIAS, version)
        self._note_move(version)
        now = self._look()
        if rivals := {*self._moved_to(now), now.live} - {version}:
            raise OutsideFault(
                f"Someone else moved the alias '{ALIAS}' of {self.name} at the same moment, so versions "
                f"{version} and {' and '.join(sorted(map(str, rivals)))} were not compared. "
                f"Version {now.live} is live, and all are kept. "
                f"Choose with `onnxship rollback {self.name} --to VERSION`."
            )

    def _note_move(self, version: str) -> None:
        number = 1 + max((number for number, _ in self._seen.moves), default=0)
        now = datetime.now(UTC).isoformat()
        self._client.set_model_version_tag(self._model, version, f"{WENT_LIVE}{number}", now)
        self._seen.versions[version] = self._client.get_model_version(self._model, version)

    def _moved_to(self, now: State) -> set[str]:
        """The versions that went live since the first look."""
        known = {(number, move.version) for number, move in self._seen.moves}
        return {move.version for number, move in now.moves if (number, move.version) not in known}

    def _refuse_if_moved(self, now: State) -> None:
        if now.live != self._seen.live or self._moved_to(now):
            raise TransientFault(
                f"Someone else changed {self.name} meanwhile, so nothing was replaced. Run again."
            )

    def _published(self, version: str, tag: str, *, changed: bool, warnings: Sequence[str] = ()) -> Published:
        server = os.environ.get(ADDRESSES[1]) or os.environ[ADDRESSES[0]]
        page = f"{server.rstrip('/')}/#/models/{quote(self._model)}/versions/{version}"
        url = page if page.startswith("http") else f"{self.name}/{version}"
        return Published(repo=self.name, commit=version, url=url, changed=changed, tag=tag, warnings=warnings)


@contextmanager
def _unless_there() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def _translate(error: Exception, could_not: str) -> Exception:
    in_text = re.search(r"(?:error code |too many |^)(\d{3}) (?:!=|error|Client|Server)", str(error))
    status = error.get_http_status_code() if isinstance(error, MlflowException) else 500
    status, words = int(in_text[1]) if in_text else status, quoted(error)
    if status in (401, 403):
        return BadInput(
            f"{could_not}: MLflow answered {status}. Check MLFLOW_TRACKING_TOKEN, or "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, and their rights there."
        )
    if status in (408, 429) or status >= 500:
        return TransientFault(f"{could_not}: {words}. Check the server and {ADDRESSES[0]}, then run again.")
    return OutsideFault(f"{could_not}: {words}. Put that right, then run again.")
