"""What an upload gives back. The flow's process reads it without importing the Hub client."""

from pydantic import BaseModel, ConfigDict


class Published(BaseModel):
    """The commit that holds a release. `changed` is false if the repo had the release already."""

    model_config = ConfigDict(frozen=True)

    repo: str
    commit: str
    url: str
    changed: bool
