"""What a machine needs to judge kernels, and what works on one that lacks it."""

import sys
from importlib.util import find_spec

from warpwright.contract.errors import UnavailableError

_NEEDED = ("torch", "triton", "landlockpy", "seccompy")
_STILL_WORKS = (
    "These work here: `batch --server URL` (a service elsewhere judges), `serve --no-workers`, "
    "`runs`, `show`, `export`, `seeds` and `tensilelite decode`."
)


def require_judge() -> None:
    """Imports nothing, so it can come before any work."""
    if sys.platform != "linux":
        raise UnavailableError(
            "Kernels are judged on Linux only, since Triton and the sandbox need it.",
            f"Use WSL 2 or a container. {_STILL_WORKS}",
        )
    if missing := [name for name in _NEEDED if not find_spec(name)]:
        raise UnavailableError(
            f"Kernels cannot be judged without {' and '.join(missing)}.",
            f"Run `pip install {' '.join(missing)}`. {_STILL_WORKS}",
        )
