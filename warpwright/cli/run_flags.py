"""The flags that set a run's options, declared once for every command that starts runs."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from warpwright.cli import options

if TYPE_CHECKING:
    from warpwright.service.submission import Options

Command = Callable[..., None]


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    model: options.Model = None
    base_url: options.BaseUrl = None
    fan_out: options.FanOut = None
    language: options.Language = None
    target: options.Target = None
    objective: options.Objective = None
    backward: options.Backward = False
    tolerance: options.Tolerance = None
    libraries: options.Libraries = None
    max_trials: options.MaxTrials = None
    max_seconds: options.MaxSeconds = None
    max_tokens: options.MaxTokens = None
    max_cost: options.MaxCost = None

    def read(self) -> "Options":
        """All but `base_url`, which no request may name. `model` is left open if not given."""
        from warpwright.cli.request import naming_flags
        from warpwright.contract.contract import parse_tolerance
        from warpwright.service.submission import Options

        given = asdict(self) | {"tolerance": parse_tolerance(self.tolerance)}
        del given["base_url"]
        with naming_flags():
            return Options.model_validate(given)


def with_run_flags(*left_out: str) -> Callable[[Command], Command]:
    """Shows a command's parameter `flags: RunFlags` to Typer as one option for each field."""
    shared = inspect.signature(RunFlags).parameters
    offered = {name: flag for name, flag in shared.items() if name not in left_out}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def expanded(**given: Any) -> None:
            flags = RunFlags(**{name: given.pop(name) for name in offered})
            command(flags=flags, **given)

        parameters = [
            each
            for name, own in inspect.signature(command).parameters.items()
            for each in (offered.values() if name == "flags" else [own])
        ]
        expanded.__annotations__ = {each.name: each.annotation for each in parameters}
        vars(expanded)["__signature__"] = inspect.Signature(parameters)
        return expanded

    return decorate
