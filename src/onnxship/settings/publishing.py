"""Where on the Hub a release goes, and what it may change there."""

from pydantic import field_validator

from onnxship.settings.base import REPO_ID, Options, option, split_names

ALLOWABLE = (
    "inputs",
    "outputs",
    "labels",
    "variants",
    "metric",
    "embeddings",
    "stale",
    "files",
    "runtimes",
    "held",
    "unfinished",
)


class PublishingOptions(Options):
    push: str | None = option(None, "Publish to this Hub repo, given as namespace/name.", metavar="REPO")
    public: bool = option(False, "Publish to a public repo. Default: a private one.")
    pull_request: bool = option(False, "Open a pull request, and leave the main branch alone.")
    allow: tuple[str, ...] = option(
        (), f"Go on despite what would stop the release: {', '.join(ALLOWABLE)}.", metavar="A,B"
    )
    publish_upgrades: bool = option(False, "Publish even if only the libraries changed.")

    @field_validator("push")
    @classmethod
    def _whole_repo_id(cls, repo: str | None) -> str | None:
        if repo is not None and not REPO_ID.fullmatch(repo):
            raise ValueError("name the repo as namespace/name")
        return repo

    @field_validator("allow", mode="before")
    @classmethod
    def _split_allowed(cls, kinds: object) -> object:
        return split_names(kinds) if isinstance(kinds, str) else kinds

    @field_validator("allow")
    @classmethod
    def _known_changes(cls, kinds: tuple[str, ...]) -> tuple[str, ...]:
        if not set(kinds) <= set(ALLOWABLE):
            raise ValueError(f"name one or more of {', '.join(ALLOWABLE)}, with commas between")
        return kinds
