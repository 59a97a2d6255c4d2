"""Pin a Hub model to one commit, and fetch files from that commit."""

import glob
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi, get_cached_repo_tree, is_offline_mode
from huggingface_hub.errors import CachedRepoTreeNotFoundError, LocalEntryNotFoundError

from onnxship.core.errors import BadInput
from onnxship.hub.client import hub_client

_LOG_IN = "For a private model, set HF_TOKEN or run `hf auth login`."


@dataclass(frozen=True)
class Pinned:
    """A Hub model at one commit, and the paths of its files there."""

    repo: str
    commit: str
    files: tuple[str, ...]


def pin(repo: str, revision: str | None) -> Pinned:
    """Find the commit that `revision` names now. `None` is the main branch."""
    at_revision = f" at revision '{revision}'" if revision else ""
    denied = (
        f"'{repo}' is neither a local folder nor a readable Hub model{at_revision}. "
        f"Check the spelling. {_LOG_IN}"
    )
    with hub_client(f"read {repo}{at_revision}", denied=denied) as api:
        if is_offline_mode():
            return _pin_cached(api, repo, revision)
        info = api.model_info(repo, revision=revision)
        if info.gated:
            # Anyone may list a gated repo, so the refusal would otherwise wait for the download.
            api.auth_check(repo)
        if info.sha is None:
            raise BadInput(f"The Hub repo {repo} is empty. Push a checkpoint to it, or name another.")
        # Called only to note the revision in the cache for offline runs. Its answer is not used,
        # because it falls back to an old commit when the Hub is down.
        api.resolve_revision(repo, revision=revision)
    return Pinned(repo, info.sha, tuple(sorted(file.rfilename for file in info.siblings or ())))


def fetch(pinned: Pinned, files: Iterable[str]) -> Path:
    """Download `files` into the Hub cache, and return the commit's snapshot folder.

    The folder may hold more of the repo's files, from earlier downloads.
    """
    names = list(files)
    if absent := sorted(set(names) - set(pinned.files)):
        raise BadInput(
            f"{pinned.repo} has no {', '.join(absent)} at commit {pinned.commit[:8]}. "
            "Add what is missing to the repo, or choose another --revision."
        )
    denied = f"The files of {pinned.repo} at commit {pinned.commit[:8]} cannot be read. {_LOG_IN}"
    with hub_client(f"download {pinned.repo}", denied=denied) as api:
        patterns = [glob.escape(name) for name in names]
        folder = Path(api.snapshot_download(pinned.repo, revision=pinned.commit, allow_patterns=patterns))
        for name in names:
            # When it cannot list the repo, the client returns whatever it has cached, without a word.
            if not (folder / name).is_file():
                api.hf_hub_download(pinned.repo, name, revision=pinned.commit)
    return folder


def _pin_cached(api: HfApi, repo: str, revision: str | None) -> Pinned:
    try:
        snapshot = api.snapshot_download(repo, revision=revision, allow_patterns=[], local_files_only=True)
    except LocalEntryNotFoundError as error:
        raise BadInput(
            f"'{repo}' is neither a local folder nor in the Hub cache at revision "
            f"'{revision or 'main'}', and HF_HUB_OFFLINE is set. Unset it for one run."
        ) from error
    folder = Path(snapshot)
    try:
        # The full listing keeps a half-downloaded model from passing for a different, simpler one.
        files = [file.path for file in get_cached_repo_tree(repo, revision=folder.name)]
    except CachedRepoTreeNotFoundError:
        files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return Pinned(repo, folder.name, tuple(sorted(files)))
