"""The credentials of buckets and of MLflow: their variables, and keeping them out of messages."""

import os
import re
from collections.abc import Mapping

from onnxship.core.errors import first_line

LOGINS = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    ("GOOGLE_SERVICE_ACCOUNT_KEY",),
    ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_SAS_KEY", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"),
    ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"),
)
"""For each service. No address is among them, so whoever may set these cannot send a worker's keys away."""
VARIABLES = tuple(name for login in LOGINS for name in login)
# A secret key may have a slash in it. Azure's `container@account` has no colon.
SECRET_IN_ADDRESS = re.compile(r"^(?!(?i:abfss?)://[\w-]+@[^:@?]*$)\S*?:(//[^/]*@|.*:.*@|[^/].*@|/.*\?)")
_PASSWORD_OR_SIGNATURE = re.compile(r"(?<=://)[^/\s]*@|\?\S+")


def has_secret(address: object) -> bool:
    """Whether it has a user, a password or a query, which is where a signature goes. It is then not shown."""
    return bool(SECRET_IN_ADDRESS.match(str(address).strip()))


def not_in_environment(stored: Mapping[str, str]) -> dict[str, str]:
    """Those of the services for which the environment has none. Parts of two logins are never mixed."""
    unset = (login for login in LOGINS if not any(map(os.environ.get, login)))
    return {name: stored[name] for login in unset for name in login if name in stored}


def quoted(foreign: BaseException | str) -> str:
    """Someone else's words, fit for a message. Secrets go first, lest the cut leave half of one."""
    text = str(foreign)
    for name in VARIABLES:
        if (value := os.environ.get(name, "").strip()) and not name.endswith("USERNAME"):
            text = text.replace(value, f"<{name}>")
    return first_line(Exception(_PASSWORD_OR_SIGNATURE.sub("", text)))
