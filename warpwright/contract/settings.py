"""Settings read from `WARPWRIGHT_*` environment variables."""

from pathlib import Path

from platformdirs import user_data_path
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WARPWRIGHT_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: user_data_path("warpwright"))
    database_url: str | None = None
    lock_log: Path | None = None
    """A file that gains a line of JSON for each turn that a job takes on the GPU."""
