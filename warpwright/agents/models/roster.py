"""Which model plays each role."""

import os
from dataclasses import dataclass
from typing import get_args
from urllib.parse import urlsplit

from pydantic import NonNegativeFloat, PositiveInt

from warpwright.agents.models.prices import Tariff
from warpwright.agents.models.provider import Provider, ProviderFactory, Usage
from warpwright.contract.errors import InputError
from warpwright.contract.ledger import Role
from warpwright.contract.plugins import Plugins
from warpwright.contract.request import RunRequest
from warpwright.contract.settings import Variables

PROVIDERS = Plugins[ProviderFactory](
    "provider",
    {
        "anthropic": "warpwright.agents.models.anthropic_messages:AnthropicMessages",
        "openai": "warpwright.agents.models.openai_responses:connect",
    },
)
KEY_VARIABLES = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY"}
DEFAULT_MODELS = {"anthropic": "claude-opus-5-5", "openai": "gpt-6.2-astra"}
DEFAULT_INTAKE_MODELS = {"anthropic": "claude-sonnet-5-5", "openai": "gpt-6.2-sol"}
HOSTED_OUTPUT_TOKENS = 32_000
LOCAL_OUTPUT_TOKENS = 8_000
"""Local servers refuse a request whose prompt and output limit together pass their context."""
PRICE_MEND = (
    "Set WARPWRIGHT_INPUT_PRICE and WARPWRIGHT_OUTPUT_PRICE in dollars per million tokens, "
    "or limit tokens instead."
)


class ModelSettings(Variables):
    intake_model: str | None = None
    algorithmist_model: str | None = None
    implementer_model: str | None = None
    diagnoser_model: str | None = None
    max_output_tokens: PositiveInt | None = None
    input_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat | None = None


@dataclass(frozen=True)
class Model:
    name: str
    provider: Provider | None
    """`None` for the external model, which answers through files."""
    tariff: Tariff
    output_tokens: int


EXTERNAL = Model("external", None, Tariff("external", None, (0.0, 0.0)), HOSTED_OUTPUT_TOKENS)


def default_model() -> str:
    """The first provider whose key is in the environment, or "none"."""
    keyed = (name for name, variable in KEY_VARIABLES.items() if os.environ.get(variable))
    return next(keyed, "none")


def cast_roles(request: RunRequest) -> dict[Role, Model]:
    """No roles for "none". Raises `InputError` for a model that could not be used as asked."""
    _check_url(request)
    if request.model == "none":
        return {}
    settings = ModelSettings.read()
    names = {role: _full_name(role, request, settings) for role in get_args(Role)}
    models = {name: _model(name, request, settings) for name in set(names.values())}
    if request.budget.max_cost is not None:
        for model in models.values():
            if model.tariff.spend(Usage(1, 1)).usd is None:
                raise InputError(unknown_price(model), PRICE_MEND)
    return {role: models[name] for role, name in names.items()}


def unknown_price(model: Model) -> str:
    return f"The price of {model.name} is not known, so a limit on cost cannot be kept."


def _full_name(role: Role, request: RunRequest, settings: ModelSettings) -> str:
    name: str = getattr(settings, f"{role}_model") or request.model
    if name == "external":
        return name
    provider, _, model = name.partition(":")
    if provider not in PROVIDERS.names():
        choices = ", ".join(f"{known}:ID" for known in PROVIDERS.names())
        raise InputError(f"There is no model {name!r}.", f"Choose none, external, {choices}.")
    defaults = DEFAULT_INTAKE_MODELS if role == "intake" else DEFAULT_MODELS
    model = model.strip() or ("" if request.base_url else defaults.get(provider, ""))
    if not model:
        raise InputError(f"{name!r} does not say which model.", f"Write {provider}:ID.")
    return f"{provider}:{model}"


def _model(name: str, request: RunRequest, settings: ModelSettings) -> Model:
    if name == "external":
        return EXTERNAL
    provider, _, model = name.partition(":")
    # The server belongs to --model. A role with another provider goes to that provider.
    base_url = request.base_url if provider == request.model.partition(":")[0] else None
    prices = None
    if settings.input_price is not None and settings.output_price is not None:
        prices = settings.input_price, settings.output_price
    return Model(
        name=name,
        provider=PROVIDERS.load(provider)(model, base_url),
        tariff=Tariff(model, None if base_url else provider, prices),
        output_tokens=settings.max_output_tokens
        or (LOCAL_OUTPUT_TOKENS if base_url else HOSTED_OUTPUT_TOKENS),
    )


def _check_url(request: RunRequest) -> None:
    """The URL is stored with the run, so it must hold no secret; nor is it quoted here."""
    if request.base_url is None:
        return
    if request.model in ("none", "external"):
        raise InputError("--base-url needs a model to ask for.", "Add --model openai:ID.")
    try:
        url = urlsplit(request.base_url)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in url.netloc or url.query or not request.base_url.isprintable():
        raise InputError(
            "--base-url is not a plain http or https address.",
            "Write it as in http://localhost:8000/v1, and put any key in the key variable.",
        )
