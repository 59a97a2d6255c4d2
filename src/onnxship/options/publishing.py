"""Where on the Hub a release goes."""

from pydantic import field_validator

from onnxship.options.base import REPO_ID, Options, option


class PublishingOptions(Options):
    push: str | None = option(None, "Publish to this Hub repo, given as namespace/name.", metavar="REPO")
    public: bool = option(False, "Publish to a public repo. Default: a private one.")

    @field_validator("push")
    @classmethod
    def _whole_repo_id(cls, repo: str | None) -> str | None:
        if repo is not None and not REPO_ID.fullmatch(repo):
            raise ValueError("name the repo as namespace/name")
        return repo
