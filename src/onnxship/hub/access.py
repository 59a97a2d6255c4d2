"""Find out, before any work and without creating anything, whether a release could be published."""

from contextlib import suppress
from typing import Any

from huggingface_hub import HfApi, ModelInfo, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from onnxship.core.errors import BadInput
from onnxship.hub.client import DENIED, hub_client

_NEW_TOKEN = "Set HF_TOKEN to a token that may write, or unset it and run `hf auth login`."

# A grant on any other kind of entity, such as a resource group, may cover repos that it does not name.
_NAMED_ENTITIES = frozenset({"user", "org", "model", "dataset", "space", "collection"})


def check_destination(repo: str, *, public: bool, pull_request: bool = False) -> None:
    """Raise BadInput if publishing to `repo` is known to fail, or its visibility is not the one asked."""
    _check_name(repo)
    with hub_client(f"check access to {repo}", denied=f"The Hub rejected the token. {_NEW_TOKEN}") as api:
        if get_token() is None:
            raise BadInput(
                f"Publishing to {repo} needs a Hub token, and there is none. "
                "Set HF_TOKEN to a token that may write, or run `hf auth login`."
            )
        existing = find_repo(api, repo)
        writable = _may_write(api, repo) if existing else None
        # The Hub's own answer comes first: it knows of rights that the account's description leaves
        # out, and it rations requests for that description.
        is_proposal = pull_request and existing is not None
        if not writable:
            _check_account(api.whoami(), repo, is_proposal=is_proposal)
    if writable is False and not is_proposal:
        raise BadInput(cannot_write(repo))
    if existing:
        check_visibility(repo, existing, public=public)


def find_repo(api: HfApi, repo: str) -> ModelInfo | None:
    """The repo, or None if it does not exist or is hidden from this token."""
    try:
        return api.model_info(repo)
    except HfHubHTTPError as error:
        if error.response.status_code in DENIED:
            return None
        raise


def check_visibility(repo: str, existing: ModelInfo, *, public: bool) -> None:
    if not existing.private and not public:
        raise BadInput(
            f"{repo} is public, and releases are private unless you say otherwise. "
            "Add --public, or push to a private repo."
        )
    if existing.private and public:
        raise BadInput(
            f"{repo} is private, and onnxship never changes a repo's visibility. "
            "Drop --public, or make the repo public in its settings on the Hub."
        )


def cannot_read(repo: str) -> str:
    return (
        f"'{repo}' is neither a release folder nor a readable Hub repo. Check the spelling. "
        "For a private repo, set HF_TOKEN or run `hf auth login`."
    )


def cannot_write(repo: str) -> str:
    return f"The Hub token may not write to {repo}. Give it write access there, or push to another repo."


def _check_name(repo: str) -> None:
    with suppress(HFValidationError):
        validate_repo_id(repo)
        if "/" in repo:
            return
    raise BadInput(
        f"'{repo}' is not the name of a Hub repo. Give --push NAMESPACE/NAME, "
        "in letters, digits and single '-', '_' or '.'."
    )


def _may_write(api: HfApi, repo: str) -> bool | None:
    """None where the server cannot say: not every Hub-compatible one has this route."""
    try:
        api.auth_check(repo, write=True)
    except HfHubHTTPError as error:
        if error.response.status_code not in DENIED:
            raise
        return None if error.response.status_code == 404 else False
    return True


def _check_account(account: dict[str, Any], repo: str, *, is_proposal: bool) -> None:
    """Refuse what `whoami` proves hopeless. Other kinds of login, such as OAuth, get to try.

    Whoever can see a repo may open a pull request on it, unless the token is read-only.
    """
    token = (account.get("auth") or {}).get("accessToken") or {}
    namespace = repo.partition("/")[0]
    match token.get("role"):
        case "read":
            raise BadInput(f"The Hub token is read-only, so it cannot publish to {repo}. {_NEW_TOKEN}")
        case _ if is_proposal:
            pass
        case "fineGrained" if not _scopes_may_cover(token.get("fineGrained") or {}, repo):
            raise BadInput(
                f"The fine-grained Hub token may not write to {repo}. In the token's settings on the "
                f"Hub, give it write access to the repos of '{namespace}'."
            )
        case "write" if not _may_create_in(account, namespace):
            raise BadInput(
                f"The Hub account '{account.get('name')}' may not write to the namespace '{namespace}'. "
                f"Ask its admins for the write role, or push to {account.get('name')}/{repo.split('/')[1]}."
            )


def _may_create_in(account: dict[str, Any], namespace: str) -> bool:
    if "orgs" not in account or account.get("name", "").lower() == namespace.lower():
        return True
    return any(
        org.get("name", "").lower() == namespace.lower() and org.get("roleInOrg") not in ("read", "no_access")
        for org in account["orgs"]
    )


def _scopes_may_cover(grants: dict[str, Any], repo: str) -> bool:
    if "scoped" not in grants or _writes_repos(grants.get("global")):
        return True
    names = (repo.lower(), repo.lower().partition("/")[0])
    entities = (
        scope.get("entity") or {} for scope in grants["scoped"] if _writes_repos(scope.get("permissions"))
    )
    return any(
        entity.get("type") not in _NAMED_ENTITIES or not entity.get("name") or entity["name"].lower() in names
        for entity in entities
    )


def _writes_repos(permissions: list[str] | None) -> bool:
    return any(name.startswith("repo.") and name.endswith(".write") for name in permissions or ())
