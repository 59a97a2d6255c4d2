"""The Hub client, with a time limit on every request."""

from functools import cache

from huggingface_hub import HfApi, get_token, set_client_factory
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]
from huggingface_hub.utils._http import default_client_factory

from onnxship.core.errors import BadInput

# The longest silence, not the longest transfer. The Hub may work on a commit for a minute.
SILENCE_LIMIT_S = 120.0


def hub_api() -> HfApi:
    """A client for `HF_ENDPOINT` that signs with `HF_TOKEN` or the saved login."""
    _install_time_limit()
    token = get_token()
    if token and not (token.isascii() and token.isprintable()):
        # The HTTP library would quote the whole header in its complaint.
        raise BadInput(
            "The Hub token has characters that no token has. Copy it again into HF_TOKEN, "
            "or run `hf auth login`."
        )
    return HfApi(library_name="onnxship")


@cache
def _install_time_limit() -> None:
    set_client_factory(_session)


def _session() -> httpx.Client:
    session = default_client_factory()
    # A default on the session would not do: most calls pass `timeout=None`, which overrides it.
    session.event_hooks["request"].append(_limit_silence)
    return session


def _limit_silence(request: httpx.Request) -> None:
    asked = request.extensions.get("timeout", {})
    request.extensions["timeout"] = {
        phase: asked.get(phase) or SILENCE_LIMIT_S for phase in ("connect", "read", "write", "pool")
    }
