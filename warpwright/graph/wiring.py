"""The optimisation loop.

    request -> intake -> baseline -> algorithmist -> implementer -> evaluator -+-> report
                                       ^   ^             ^   (tuner inside)    |
                                       |   |             +-- keep, or reject --+
                                       |   +------- direction used up ---------+
                                       +-- diagnoser <-- third reject in a row +

`EDGES` adds the early stops, and the drafters that write side by side under a fan-out.
"""  # fmt: skip

import time
from collections.abc import Callable, Hashable
from functools import partial

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send, interrupt

from warpwright.contract.errors import AnswerNeeded
from warpwright.contract.events import NodeEntered
from warpwright.graph.context import RunContext
from warpwright.graph.nodes.algorithmist import algorithmist
from warpwright.graph.nodes.baseline import baseline
from warpwright.graph.nodes.diagnoser import diagnoser
from warpwright.graph.nodes.evaluator import evaluator
from warpwright.graph.nodes.implementer import drafter, implementer
from warpwright.graph.nodes.intake import intake
from warpwright.graph.nodes.report import report
from warpwright.graph.state import State

Node = Callable[[RunContext, State], State]

EDGES: dict[Node, dict[Hashable, str]] = {
    intake: {"go on": "baseline"},
    baseline: {"go on": "algorithmist"},
    algorithmist: {"go on": "implementer", "stop": "report"},
    implementer: {"go on": "evaluator", "fan out": "drafter"},
    evaluator: {
        "keep": "implementer",
        "reject": "implementer",
        "repair": "implementer",
        "used up": "algorithmist",
        "third reject": "diagnoser",
        "stop": "report",
    },
    diagnoser: {"go on": "algorithmist", "stop": "report"},
    report: {"stop": END},
}


def build_graph(run: RunContext) -> StateGraph[State]:
    graph = StateGraph(State)
    graph.add_edge(START, "intake")
    for node, edges in EDGES.items():
        graph.add_node(node.__name__, partial(_visit, node, run))
        graph.add_conditional_edges(node.__name__, _route, edges)
    graph.add_node("drafter", partial(_visit, drafter, run))
    graph.add_edge("drafter", "evaluator")
    return graph


def _route(state: State) -> str | list[Send]:
    """With --fan-out, each trial in hand is written by a drafter of its own, side by side."""
    if state["turn"] == "fan out":
        return [Send("drafter", state | {"trial": trial}) for trial in state["trials"]]
    return state["turn"]


def _visit(node: Node, run: RunContext, state: State) -> State:
    """Announce a node and time it. One that needs an answer pauses the run and later reruns."""
    run.check_stop()
    run.store.events.add(run.id, NodeEntered(node=node.__name__))
    started = time.monotonic()
    try:
        return node(run, state)
    except AnswerNeeded as question:
        interrupt(str(question))
        raise
    finally:
        side_by_side = len(state["trials"]) if node is drafter else 1
        seconds = (time.monotonic() - started) / side_by_side
        run.store.ledgers.add_seconds(run.id, node.__name__, seconds)
