"""What the Hub layer gives back. The flow's process reads it without importing the Hub client."""

from pydantic import BaseModel, ConfigDict

from onnxship.core.manifest import Manifest, Source

RELEASE_TITLE = "Release"
"""The first word in the title of a release's commit."""


class Published(BaseModel):
    """The commit that holds a release. `changed` is false if the repo had the release already."""

    model_config = ConfigDict(frozen=True)

    repo: str
    commit: str
    url: str
    changed: bool
    tag: str | None = None
    """A release in a pull request gets its tag once it is merged. Another tool's files get none."""
    pull_request: int | None = None
    warnings: tuple[str, ...] = ()
    """What differs from the release before it in a way that its users must hear of."""

    @property
    def version(self) -> str:
        """The tag, or else the commit: a token that may only open pull requests cannot tag."""
        return self.tag or self.commit[:8]


class PastRelease(BaseModel):
    """One line of a repo's history."""

    tag: str
    commit: str
    live: bool
    held: bool
    manifest: Manifest


def made_of(source: Source) -> str:
    return f"{source.name} at {(source.revision or source.fingerprint)[:12]}"


def nothing_live(repo: str) -> str:
    return f"No release is live in {repo}."
