"""Settings read from `WARPWRIGHT_*` environment variables."""

from pathlib import Path
from typing import Self

from platformdirs import user_data_path
from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from warpwright.contract.errors import InputError


class Variables(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WARPWRIGHT_", env_ignore_empty=True)

    @classmethod
    def read(cls) -> Self:
        """Raises `InputError`, which names the variable and never quotes its value."""
        try:
            return cls()
        except ValidationError as error:
            fault = error.errors()[0]
            variable = f"WARPWRIGHT_{str(fault['loc'][0]).upper()}"
            raise InputError(f"{variable} cannot be used.", f"{fault['msg']}.") from None


class Settings(Variables):
    home: Path = Field(default_factory=lambda: user_data_path("warpwright"))
    database_url: str | None = None
    lock_log: Path | None = None
    """A file that gains a line of JSON for each turn that a job takes on the GPU."""
