"""One kernel against one task, outside any run: the same job for the terminal, REST and MCP."""

import ast
from contextlib import suppress

from warpwright.agents.intake import freeze
from warpwright.contract.errors import InputError
from warpwright.contract.readings import Machine
from warpwright.contract.request import RunRequest, Understanding
from warpwright.contract.syntax import parse_module
from warpwright.evaluator.backends import LANGUAGES, language_of
from warpwright.evaluator.protocol import EvaluateJob
from warpwright.tools.start import is_bare_cuda


def with_kernel(terms: RunRequest, source: str) -> RunRequest:
    """Unless the terms name a language, the file tells it. An unknown one raises `InputError`."""
    if _is_bare(source):
        raise InputError(
            "This is a bare CUDA kernel, and a check needs a Python file that defines ModelNew.",
            "Optimise it with --start-from and --launch: a run judges it as it is first.",
        )
    language = terms.language or language_of(source)
    LANGUAGES.load(language)
    return terms.model_copy(update={"language": language, "start_from": source})


def check_job(asked: RunRequest, machine: Machine) -> EvaluateJob:
    """Every check, for a request from `with_kernel`."""
    assert asked.start_from is not None, "there is a kernel to check"
    terms, declared = freeze(asked, Understanding(), machine), _fallbacks(asked.start_from)
    return EvaluateJob(
        contract=terms.contract,
        source=asked.start_from,
        language=terms.language,
        depth="final",
        fallback_cells=tuple(c.label for c in terms.contract.cells if c.label in declared),
    )


def _is_bare(source: str) -> bool:
    with suppress(InputError):  # Python that does not parse gets a verdict
        return is_bare_cuda(source)
    return False


def _fallbacks(source: str) -> list[str]:
    """The cells at which a delivered file says that PyTorch runs. The verdict repeats them."""
    with suppress(SyntaxError, ValueError, TypeError, RecursionError):
        for statement in parse_module(source).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id="FALLBACKS")], value=value):
                    return list(ast.literal_eval(value))
    return []
