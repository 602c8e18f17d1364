"""One kernel against one task, outside any run: the same job for the terminal, REST and MCP."""

import ast
from contextlib import suppress

from warpwright.agents.intake import freeze
from warpwright.contract.readings import Machine
from warpwright.contract.request import RunRequest, Understanding
from warpwright.contract.syntax import parse_module
from warpwright.evaluator.backends import LANGUAGES, language_of
from warpwright.evaluator.protocol import EvaluateJob


def with_kernel(terms: RunRequest, source: str) -> RunRequest:
    """Unless the terms name a language, the file tells it. An unknown one raises `InputError`."""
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


def _fallbacks(source: str) -> list[str]:
    """The cells at which a delivered file says that PyTorch runs. The verdict repeats them."""
    with suppress(SyntaxError, ValueError, TypeError, RecursionError):
        for statement in parse_module(source).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id="FALLBACKS")], value=value):
                    return list(ast.literal_eval(value))
    return []
