"""The tools. Their docstrings are what a client's model reads."""

import functools
from collections.abc import Callable
from typing import Annotated, ParamSpec, TypeVar

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from warpwright import __version__
from warpwright.agents.models import external
from warpwright.api.mcp.driver import Driver, RunView
from warpwright.contract.contract import Objective, Reference
from warpwright.contract.errors import NotFoundError, WarpwrightError
from warpwright.contract.readings import Evaluation, Profile
from warpwright.contract.request import Budget, RunRequest
from warpwright.contract.shapes import parse_shapes
from warpwright.evaluator.protocol import (
    EvaluateJob,
    Executor,
    MachineJob,
    ProfileJob,
)
from warpwright.seeds_db import exchange
from warpwright.seeds_db.exchange import SeedRow
from warpwright.seeds_db.library import Library
from warpwright.seeds_db.records import Seed
from warpwright.service import runs, steering
from warpwright.service.checking import check_job, with_kernel
from warpwright.store.store import Store

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

INSTRUCTIONS = """\
Warpwright writes GPU kernels, proves them against PyTorch code and times them. Call `optimize`.
While the run's status is "running", call `resume`. When it is "waiting", you are its model: do
what each question's prompt says and send exactly that reply to `answer`. When it is "done", save
`kernel` as kernel.py."""
WAIT_SECONDS = 45.0
SEEDS_SHOWN = 20

Task = Annotated[
    str, Field(description="Python source with Model, get_inputs() and get_init_inputs().")
]
Kernel = Annotated[str, Field(description="Python source that defines ModelNew.")]
Shapes = Annotated[
    tuple[str, ...],
    Field(description='Overrides of the task\'s constants: "tokens=512", "tokens=64..4096".'),
]
Wait = Annotated[float, Field(ge=0, le=3600, description="Seconds to wait for the next step.")]


def build_server(store: Store, executor: Executor, driver: Driver) -> MCPServer:
    server = MCPServer("warpwright", instructions=INSTRUCTIONS, version=__version__)
    tools = Tools(store, executor, driver)
    for name in vars(Tools):
        if not name.startswith("_"):
            server.tool()(_explained(getattr(tools, name)))
    return server


def _explained(tool: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """The SDK withholds the message of any error but its own."""

    @functools.wraps(tool)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        try:
            return tool(*args, **kwargs)
        except WarpwrightError as error:
            raise ToolError(str(error)) from error

    return call


class Tools:
    def __init__(self, store: Store, executor: Executor, driver: Driver) -> None:
        self._store = store
        self._executor = executor
        self._driver = driver
        self._library = Library(store.database)

    def optimize(
        self,
        request: str = "",
        task: Task = "",
        shapes: Shapes = (),
        model: str = "external",
        language: str | None = None,
        target: str | None = None,
        objective: Objective | None = None,
        backward: bool = False,
        start_from: Annotated[str, Field(description="A kernel of the user's, to beat.")] = "",
        budget: Budget | None = None,
        wait: Wait = WAIT_SECONDS,
    ) -> RunView:
        """Start a run from a request in words, a task, or both.

        With the model "external" you answer its prompts; with "none" only built-in rules work.
        """
        cells, ranges = parse_shapes(list(shapes))
        asked = RunRequest(
            request=request,
            reference=Reference(source=task) if task.strip() else None,
            cells=cells,
            ranges=ranges,
            model=model,
            language=language,
            target=target,
            objective=objective,
            backward=backward,
            start_from=start_from if start_from.strip() else None,
            budget=budget or Budget(),
        )
        return self._driver.advance(runs.create(self._store, asked).id, wait)

    def resume(self, run: str, wait: Wait = WAIT_SECONDS) -> RunView:
        """Go on with a run, or wait for it, and return its state."""
        return self._driver.advance(self._id(run), wait)

    def answer(
        self, run: str, reply: str, key: str | None = None, wait: Wait = WAIT_SECONDS
    ) -> RunView:
        """Reply to a waiting run's question, and go on. `key` says which, if it has several."""
        run_id = self._id(run)
        external.answer(self._store, external.open_question(self._store, run_id, key), reply)
        return self._driver.advance(run_id, wait)

    def steer(self, run: str, message: str, confirm: bool = False) -> steering.Receipt:
        """Pass on the user's words, such as "no atomics" or "also batch 1".

        A change of the contract needs the user's confirmation. `resume` starts a follow-up run.
        """
        return steering.send_message(self._store, self._id(run), message, confirm)

    def cancel(self, run: str) -> RunView:
        """End a run. What it has found stays in the store."""
        return self._driver.view(runs.cancel(self._store, self._id(run)).id)

    def check(
        self, task: Task, kernel: Kernel, shapes: Shapes = (), language: str = "triton"
    ) -> Evaluation:
        """Judge a kernel against a task with every check, and time it if there is a GPU."""
        return self._executor.run(self._job(task, kernel, shapes, language))

    def profile(
        self, task: Task, kernel: Kernel, shape: str = "default", language: str = "triton"
    ) -> Profile:
        """Name what limits a kernel on one shape, with the metrics behind that."""
        job = self._job(task, kernel, (shape,), language)
        cell = job.contract.cells[0].label
        return self._executor.run(
            ProfileJob(contract=job.contract, source=kernel, language=job.language, cell=cell)
        )

    def search_seeds(self, words: str = "") -> list[SeedRow]:
        """Find stored winning kernels by name, operator, dtype or device."""
        return exchange.search(self._library, words)[:SEEDS_SHOWN]

    def get_seed(self, seed: str) -> str:
        """The source of a stored kernel."""
        found = self._library.get(Seed, seed)
        if found is None:
            raise NotFoundError(f"There is no seed {seed!r}.", "`search_seeds` lists them.")
        return found.source

    def _id(self, run: str) -> str:
        return self._store.runs.find(run).id

    def _job(self, task: str, kernel: str, shapes: Shapes, language: str) -> EvaluateJob:
        """Left at Triton, the language is told by the file."""
        cells, ranges = parse_shapes(list(shapes))
        terms = RunRequest(
            reference=Reference(source=task),
            cells=cells,
            ranges=ranges,
            language=None if language == "triton" else language,
        )
        return check_job(with_kernel(terms, kernel), self._executor.run(MachineJob()))
