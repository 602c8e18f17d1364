"""What the Python API is given: example inputs, the options of a run, and plain values."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from torch import nn

from warpwright.agents.models.roster import default_model
from warpwright.contract.contract import parse_tolerance
from warpwright.contract.errors import InputError
from warpwright.contract.request import RunRequest
from warpwright.evaluator.capture.calls import Call
from warpwright.evaluator.tensors import forward_signature
from warpwright.service.submission import Options, Submission, Words, explain

A_FOLDER = "Pass a folder's path."


def checked(name: str, value: object, kind: Any, mend: str) -> Any:
    """`value` as a `kind`."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        raise InputError(f"`{name}` cannot be {value!r:.60}.", mend) from None


def example_call(module: nn.Module, inputs: Any) -> Call:
    kwargs = inputs if isinstance(inputs, Mapping) else {}
    args = () if kwargs else inputs if isinstance(inputs, tuple | list) else (inputs,)
    signature = forward_signature(module)
    try:
        example = Call.of(signature, args, kwargs)
    except TypeError as error:
        cause = f"The example inputs do not fit the arguments {signature}: {error}."
        raise InputError(cause, "Pass them as a tuple, or by name as a dict.") from error
    for name, tensor in example.named_tensors().items():
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            raise InputError(
                f"The example {name} is sparse, nested or quantised; kernels take dense tensors.",
                "Pass its values, indices or scales as tensors of their own.",
            )
        if _is_constant(tensor):
            warnings.warn(
                f"Every value of the example {name} is the same, and kernels are checked on "
                "values like the example's. Pass real data.",
                stacklevel=3,
            )
    return example


def _is_constant(tensor: torch.Tensor) -> bool:
    if tensor.numel() < 2 or tensor.is_meta or not tensor.is_floating_point():
        return False
    return bool((tensor == tensor.flatten()[0]).all())


def run_request(name: str, words: str, options: dict[str, Any]) -> RunRequest:
    words = checked("request", words, Words, "Pass words here, and the inputs as one tuple.")
    base_url = checked("base_url", options.pop("base_url", None), str | None, "Pass a URL.")
    if isinstance(tolerance := options.get("tolerance"), str | int | float):
        options["tolerance"] = parse_tolerance(str(tolerance))
    try:
        chosen = Options.model_validate({"model": default_model()} | options)
    except ValidationError as error:
        known = ", ".join(sorted([*Options.model_fields, "base_url"]))
        raise InputError(explain(error.errors()), f"The options are {known}.") from None
    submission = Submission(name=name[:200], request=words or name, **dict(chosen))
    return submission.to_request().model_copy(update={"request": words, "base_url": base_url})
