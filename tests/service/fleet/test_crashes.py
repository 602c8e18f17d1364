"""`kill -9` of the server and of workers, at seeded random moments of a batch."""

import json
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import HTTPServer

import httpx
import pytest

from tests.agents.models.loopback import Loopback, Say
from tests.graph.scripted import TASK, kernel
from tests.service.harness import Service, read_events, until
from warpwright.contract.ledger import FINISHED
from warpwright.contract.settings import Settings
from warpwright.store.store import Store

TRIALS = 4
JOBS_A_RUN = 6
"""Fewer than a run needs, so that every kill falls inside the batch."""


class NumberedModel(Loopback):
    """Its reply to request number n is `script[n]`, and no two replies are alike."""

    process_request = HTTPServer.process_request

    def __init__(self):
        super().__init__()
        self.replies = [f"```python\n{kernel(380 - n / 10)}```" for n in range(2000)]
        self.script = list(map(Say, self.replies))

    def handle_error(self, *_):
        """A server that is killed in mid-call hangs up."""


def watch(service, run_id, given_up):
    """Follow a run as a browser does: reconnect, and go on from the last event."""
    events = []
    while not (events and events[-1]["data"].get("status") in FINISHED) and not given_up.wait(0.2):
        headers = {"Last-Event-ID": str(events[-1]["id"] if events else 0)}
        route = f"/v1/runs/{run_id}/events"
        with (
            suppress(httpx.TransportError),
            service.http.stream("GET", route, headers=headers) as r,
        ):
            for event in read_events(r):
                events.append(event)
    return events


@pytest.mark.parametrize(
    "kills", [1, pytest.param(20, marks=[pytest.mark.slow, pytest.mark.timeout(1500)])]
)
def test_every_run_finishes_once_and_nothing_is_lost_or_paid_twice(tmp_path, database_url, kills):
    chance, given_up = random.Random(kills), threading.Event()
    rows = [{"task": TASK.replace("x.relu()", f"x.relu() * {n}")} for n in range(kills + 2)]
    moments = sorted(chance.sample(range(1, JOBS_A_RUN * len(rows)), 2 * kills))
    victims = chance.sample(["server", "worker"] * kills, 2 * kills)
    with (
        ThreadPoolExecutor(len(rows)) as watchers,
        NumberedModel() as model,
        Service(tmp_path, database_url, WARPWRIGHT_LEASE_SECONDS="3") as service,
    ):
        flags = ("--model", "openai:scripted", "--base-url", model.url)
        server = service.start_server(*flags)
        workers = [service.start_worker(seconds=0.1) for _ in range(2)]
        service.wait_for_workers(2)
        batch = service.http.post("/v1/batches", json={"runs": rows, "max_trials": TRIALS}).json()
        run_ids = [row["run"] for row in batch["rows"]]
        store = Store.open(Settings(home=tmp_path, database_url=database_url))
        watched = [watchers.submit(watch, service, run_id, given_up) for run_id in run_ids]
        try:
            for moment, victim in zip(moments, victims, strict=True):
                done = max(moment, len(service.jobs(step="end")) + 1)
                until(lambda done=done: len(service.jobs(step="end")) >= done)
                time.sleep(chance.uniform(0, 0.2))
                assert store.runs.page(statuses=("queued", "running")), "the batch is already over"
                if victim == "server":
                    server.kill()
                    server.wait()
                    server = service.start_server(*flags)
                else:
                    workers.pop(0).kill()
                    workers.append(service.start_worker(seconds=0.1))
            seen = [future.result(timeout=300) for future in watched]
        finally:
            given_up.set()

    assert len(store.runs.page()) == len(rows)
    for run_id, events in zip(run_ids, seen, strict=True):
        assert events == [json.loads(e.model_dump_json()) for e in store.events.after(run_id)]
        assert [event["id"] for event in events] == list(range(1, len(events) + 1))
        statuses = [event["data"].get("status") for event in events]
        assert [status for status in statuses if status in FINISHED] == ["done"]
        trials = [e["data"]["candidate"]["number"] for e in events if "candidate" in e["data"]]
        assert trials == list(range(1, TRIALS + 1))

    answered = {call.reply for run_id in run_ids for call in store.calls.all(run_id)}
    replies_by_prompt = defaultdict(list)
    for request, reply in zip(model.received, model.replies, strict=False):
        replies_by_prompt[json.dumps(request.body)].append(reply)
    assert len(answered) >= 2 * len(rows)
    for *cut_off, last in replies_by_prompt.values():
        assert last in answered and not answered.intersection(cut_off)
    print(f"{len(answered)} calls answered, {len(model.received) - len(answered)} cut off")
