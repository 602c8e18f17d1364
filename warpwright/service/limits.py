"""What the service accepts, read from `WARPWRIGHT_*` environment variables."""

from pydantic import Field, SecretStr

from warpwright.contract.errors import WarpwrightError
from warpwright.contract.settings import Settings

RUNS_PER_GPU = 2
"""While one run thinks or waits for a model, the other keeps the GPU busy."""


class ServiceSettings(Settings):
    token: SecretStr | None = None
    allowed_hosts: str = ""
    """Names under which clients reach the service, separated by commas, besides loopback."""
    max_body_bytes: int = Field(default=16 * 2**20, gt=0)
    max_batch_rows: int = Field(default=1000, gt=0)
    max_queued_runs: int = Field(default=10_000, gt=0)
    max_tensor_bytes: int = Field(default=32 * 2**30, gt=0)
    lease_seconds: float = Field(default=15.0, ge=2, allow_inf_nan=False)
    """How long a server or worker may be silent before its work goes to another."""


class QueueFullError(WarpwrightError):
    """The service holds as much waiting work as it will."""


class ConflictError(WarpwrightError):
    """What is asked does not fit the present state of the run, or an earlier request."""
