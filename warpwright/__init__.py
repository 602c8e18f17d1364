"""Warpwright writes a GPU kernel for PyTorch code, proves it and times it."""

from typing import TYPE_CHECKING

from warpwright.contract.errors import WarpwrightError
from warpwright.contract.system import require_judge

if TYPE_CHECKING:
    from warpwright.acceleration import Accelerated, accelerate
    from warpwright.inprocess import Optimized, optimize

__version__ = "0.1.0"
__all__ = ["Accelerated", "Optimized", "WarpwrightError", "accelerate", "optimize"]


def __getattr__(name: str) -> object:
    """The Python API imports torch, which the command line and the server must not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_judge()
    from warpwright import acceleration, inprocess

    return getattr(inprocess if name in ("Optimized", "optimize") else acceleration, name)
