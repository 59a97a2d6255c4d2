"""The Hub's client: each request has a time limit, and its errors become ours, which decides a retry."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from json import JSONDecodeError

from huggingface_hub import HfApi, errors, get_token, set_client_factory
from huggingface_hub.utils import httpx, parse_ratelimit_headers  # type: ignore[attr-defined]
from huggingface_hub.utils._http import default_client_factory

from onnxship.core import progress
from onnxship.core.errors import BadInput, OnnxshipError, OutsideFault, TransientFault, causes, first_line

# The Hub answers 401 or 404 for a repo that is hidden, so "missing" and "forbidden" look alike.
DENIED = frozenset({401, 403, 404})
# Xet's client, written in Rust, raises every refusal as a network error with the status in its text.
XET_STATUS = re.compile(r"HTTP status \w+ error \((\d{3}) ")
LONGEST_WAIT = 330
# The longest silence, not the longest transfer. The Hub may work on a commit for a minute.
SILENCE_LIMIT_S = 120.0

_LOGIN_AND_LOOKUP = (errors.OIDCError, errors.RevisionResolutionError)
_CLIENT_ERRORS = (OSError, RuntimeError, ValueError, httpx.HTTPError, *_LOGIN_AND_LOOKUP)


@contextmanager
def hub_client(action: str, *, denied: str) -> Iterator[HfApi]:
    """A client for `HF_ENDPOINT`, with `HF_TOKEN` or the saved login. In the block, it raises our errors.

    `action` completes "Could not ...". `denied` is the cause and the fix for a repo that is missing
    or closed to this token, which only the caller can word.
    """
    _install_time_limit()
    try:
        if (token := get_token()) and not (token.isascii() and token.isprintable()):
            # The HTTP library would quote the whole header in its complaint.
            raise BadInput(
                "The Hub token has characters that no token has. Copy it again into HF_TOKEN, "
                "or run `hf auth login`."
            )
        yield HfApi(library_name="onnxship")
    except _CLIENT_ERRORS as error:
        # The client wraps errors in types that say nothing: a failed LFS upload is a RuntimeError.
        known = (_translate(link, error, action, denied) for link in causes(error))
        fault = next(filter(None, known), None) or OutsideFault(
            f"Could not {action}: {_quote(error)}. Check the disk and the network, then run again."
        )
        _wait_for_rate_limit(error)
        raise fault from error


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


def _wait_for_rate_limit(error: BaseException) -> None:
    """The Hub counts requests in windows of five minutes, so a retry before the window ends is wasted."""
    for link in causes(error):
        if isinstance(link, errors.HfHubHTTPError) and link.response.status_code == 429:
            headers = link.response.headers
            limit, asked = parse_ratelimit_headers(headers), headers.get("Retry-After", "")
            seconds = limit.reset_in_seconds if limit else int(asked) if asked.isdigit() else 0
            seconds = min(seconds, LONGEST_WAIT)
            progress.report(f"waiting {seconds} s for the Hub's rate limit to reset")
            time.sleep(seconds)
            return


def _translate(link: BaseException, raised: Exception, action: str, denied: str) -> OnnxshipError | None:
    could_not = f"Could not {action}"
    match link:
        case errors.OfflineModeIsEnabled():
            return BadInput(f"{could_not}: that needs the Hub, and HF_HUB_OFFLINE is set. Unset it.")
        case errors.HFValidationError():
            return BadInput(denied)
        case errors.GatedRepoError():
            return BadInput(
                f"{could_not}: the repo is gated. Ask for access on its Hub page, then set HF_TOKEN "
                "to a token of that account or run `hf auth login`."
            )
        case errors.RevisionNotFoundError():
            return BadInput(
                f"{could_not}: the repo has no such revision. Give --revision one of its branches, "
                "tags or commits."
            )
        case errors.OIDCError():
            return BadInput(f"{could_not}: {_quote(link)}. Correct the OIDC login, or use HF_TOKEN.")
        case errors.HfHubHTTPError() if str(raised).startswith("Invalid metadata in README.md"):
            complaints = "; ".join(line.removeprefix("- ") for line in str(raised).splitlines()[1:])
            return BadInput(
                f"{could_not}: the Hub refuses the front matter of README.md ({_quote(complaints)}). "
                "Correct that key in the repo's README or in the checkpoint's."
            )
        case errors.HfHubHTTPError():
            words = f": {_quote(link.server_message)}" if link.server_message else ""
            return _translate_status(link.response.status_code, words, could_not, denied)
        case ConnectionError() | RuntimeError() if status := XET_STATUS.search(str(link)):
            return _translate_status(int(status[1]), "", could_not, denied)
        case PermissionError() if type(link).__name__ == "XetAuthenticationError":  # hf_xet is optional.
            return _translate_status(401, "", could_not, denied)
        case httpx.UnsupportedProtocol():
            return BadInput(f"{could_not}: HF_ENDPOINT is not a web address. Start it with https://.")
        case httpx.TransportError() | ConnectionError() | TimeoutError():
            return TransientFault(
                f"{could_not}: the connection to the Hub failed ({_quote(link)}). "
                "Check the network, then run again."
            )
        case JSONDecodeError():
            return TransientFault(
                f"{could_not}: a gateway answered with a web page in place of the Hub. Run again later."
            )
    return None


def _translate_status(status: int, words: str, could_not: str, denied: str) -> OnnxshipError:
    """The error's own text is never quoted: it holds the address, which for LFS storage is signed."""
    answer = f"{status}{words}"
    if status in DENIED:
        return BadInput(f"{denied} (The Hub answered {answer}.)")
    if status in (409, 412):
        return TransientFault(
            f"{could_not}: the branch moved meanwhile, so nothing was committed. Run again."
        )
    if status in (408, 429) or status >= 500:
        return TransientFault(f"{could_not}: the Hub answered {answer}. Run again later.")
    return OutsideFault(f"{could_not}: the Hub answered {answer}. Put that right, then run again.")


def _quote(foreign: BaseException | str) -> str:
    """Someone else's words, fit for a message. The token goes first, lest the cut leave half of it."""
    text = str(foreign) or type(foreign).__name__
    try:
        token = get_token()
    except _CLIENT_ERRORS:
        token = os.environ.get("HF_TOKEN")
    return first_line(Exception(text.replace(token, "<token>") if token else text))
