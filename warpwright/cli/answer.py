"""`warpwright answer`: be the model of runs that were started with `--model external`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from warpwright.cli import options
from warpwright.cli.output import console, emit, table

if TYPE_CHECKING:
    from warpwright.contract.ledger import Question, Run
    from warpwright.store.store import Store


def command(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="The run. Without one: all that wait.")
    ] = None,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="The reply. Default: standard input.")
    ] = None,
    key: Annotated[str | None, Option(help="Which question, if the run has several.")] = None,
    json: options.Json = False,
) -> None:
    """Answer a waiting run's prompt, or list the open prompts.

    Replies that are saved beside their prompts, as *.answer.md, are taken too.
    """
    from warpwright.agents.models import external
    from warpwright.store.store import Store

    store = Store.open()
    run_id = store.runs.find(run).id if run is not None else None
    answered = []
    if run_id and (text := _reply(file)):
        answered.append(external.open_question(store, run_id, key))
        external.answer(store, answered[0], text)
    for question in store.calls.questions(run_id):
        if saved := external.saved_answer(store, question):
            external.answer(store, question, saved)
            answered.append(question)
    if run_id and not answered:
        external.require_questions(store, run_id)
    waiting = store.calls.questions(run_id)
    busy = {question.run_id for question in (*answered, *waiting)}
    others = [] if run_id else store.runs.page(statuses=["waiting"])[::-1]
    _show(store, answered, waiting, [run for run in others if run.id not in busy], json)


def _reply(file: Path | None) -> str:
    from warpwright.contract.text import decode, read_text

    if file is not None and file != Path("-"):
        return read_text(file, "answer")
    if file is None and (sys.stdin is None or sys.stdin.isatty()):
        return ""
    text = decode(sys.stdin.buffer.read(), "The answer")
    return text if text.strip() else ""


def _show(
    store: "Store",
    answered: "list[Question]",
    waiting: "list[Question]",
    ready: "list[Run]",
    json: bool,
) -> None:
    """The runs in `ready` have all their answers, and wait only to be resumed."""
    from warpwright.agents.models import external
    from warpwright.graph.own_gpu import gpu_of

    rows = [
        {
            "run": question.run_id,
            "name": store.runs.get(question.run_id).name,
            "key": question.key,
            "prompt_file": str(external.write_prompt(store, question)),
            "answer_file": str(external.answer_file(store, question)),
        }
        for question in waiting
    ]
    gpus = {run.id: gpu.device if (gpu := gpu_of(store, run.id)) else None for run in ready}
    if json:
        emit(
            {
                "answered": [{"run": q.run_id, "key": q.key} for q in answered],
                "open": rows,
                "ready": [{"run": r.id, "name": r.name, "gpu": gpus[r.id]} for r in ready],
            }
        )
        return
    out = console()
    for question in answered:
        out.print(f"Answered {question.key}. Go on with: warpwright resume {question.run_id}")
    for run in ready:
        where = f" on {gpus[run.id]}" if gpus[run.id] else ""
        out.print(f"Run {run.id} ({run.name}) has its answers, and waits to be resumed{where}.")
    if rows:
        cells = ((row["run"], row["name"], row["key"], row["prompt_file"]) for row in rows)
        out.print(table(("run", "name", "key", "prompt"), cells))
        out.print("Save each reply beside its prompt, with .answer.md in place of .prompt.md.")
    elif not answered:
        out.print("No run waits for an answer.")
