"""The model as intake: a reference for a request that the vocabulary cannot compose."""

import re
from contextlib import suppress
from dataclasses import dataclass
from textwrap import shorten

from warpwright.agents.modelled.replies import Form, read_form
from warpwright.agents.models.gateway import Gateway
from warpwright.agents.models.provider import Prompt
from warpwright.analysis.devices import find_device
from warpwright.contract.contract import Constraints, Objective, Reference, Tolerance
from warpwright.contract.errors import InputError, RequestError, UnusableReply
from warpwright.contract.request import Budget, RunRequest, Understanding
from warpwright.contract.shapes import parse_shapes
from warpwright.evaluator.backends import LANGUAGES
from warpwright.prompts.render import render
from warpwright.tools.edits import EditError, whole_file

MARKER = "class Model"
PYTHON_BLOCK = re.compile(r"^```py\w*\n.*?^```", re.DOTALL | re.MULTILINE)
WRITTEN_BY_A_MODEL = "A model wrote this reference from the request: read it before you rely on it."


class Terms(Form):
    unclear: str = ""
    name: str = ""
    shapes: list[str] = []
    assumptions: list[str] = []
    objective: Objective | None = None
    language: str | None = None
    target: str | None = None
    backward: bool = False
    constraints: Constraints | None = None
    tolerance: Tolerance | None = None
    budget: Budget = Budget()


@dataclass(frozen=True)
class ModelIntake:
    gateway: Gateway

    def understand(
        self, request: RunRequest, fault: str | None = None, attempt: int = 0
    ) -> Understanding:
        reply = self.gateway.ask(f"intake-{attempt + 1}", self._prompt(request, fault, attempt))
        terms = read_form(PYTHON_BLOCK.sub("", reply), Terms)
        if terms.unclear:
            cause = f"The request is not understood: {shorten(terms.unclear, 400)}"
            raise RequestError(cause, "Reword it, or give the PyTorch code with --task.")
        try:
            if terms.language:
                LANGUAGES.load(terms.language)
            if terms.target:
                find_device(terms.target)
            cells, ranges = parse_shapes(terms.shapes)
            reference = Reference(source=whole_file(reply, MARKER))
        except (EditError, InputError) as error:
            raise UnusableReply(error.cause, error.mend) from None
        return Understanding(
            name=shorten(terms.name, 80),
            reference=reference,
            cells=cells,
            ranges=ranges,
            objective=terms.objective,
            constraints=terms.constraints,
            tolerance=terms.tolerance,
            target=terms.target,
            language=terms.language,
            backward=terms.backward,
            budget=terms.budget,
            assumptions=(WRITTEN_BY_A_MODEL, *terms.assumptions),
        )

    def _prompt(self, request: RunRequest, fault: str | None, attempt: int) -> Prompt:
        earlier = ""
        with suppress(EditError):
            earlier = whole_file(self.gateway.earlier(f"intake-{attempt}"), MARKER)
        prefix, body = render(
            "intake",
            request=request.request,
            shapes=[cell.label for cell in request.cells if cell.overrides],
            earlier=earlier.strip(),
            fault=fault,
        )
        return Prompt("intake", prefix, body)
