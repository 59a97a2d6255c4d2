"""The Hub token from a Prefect Secret block. It goes to children in their environment, and nowhere else."""

import os
from typing import Any

from prefect.blocks.system import Secret
from prefect.settings import get_current_settings

TOKEN_BLOCK = "onnxship-hub-token"


def hub_credentials() -> dict[str, str]:
    """HF_TOKEN wins over the block, and the block over the saved login."""
    if os.environ.get("HF_TOKEN") or not get_current_settings().api.url:
        return {}
    try:
        secret: Any = Secret.load(TOKEN_BLOCK, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        return {}
    return {"HF_TOKEN": str(secret.get()).strip()}
