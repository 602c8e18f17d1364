"""A real `warpwright serve` and its workers, as processes on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tests.graph.scripted import TASK
from tests.service.forking import Forked
from warpwright.contract.ledger import FINISHED

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 120


def until(condition, seconds=PATIENCE_SECONDS):
    """The first true value of `condition`. A server that is not up yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if value := condition():
                return value
        time.sleep(0.05)
    raise TimeoutError(f"still false after {seconds} s")


def read_events(response):
    """The events of an open stream."""
    lines = response.iter_lines()
    return (json.loads(line[len("data: ") :]) for line in lines if line.startswith("data: "))


class Service:
    def __init__(self, home, database_url=None, forks=True, **variables):
        self.home, self.forks = home, forks
        home.mkdir(parents=True, exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE_SECONDS, trust_env=False)
        self.environment = {k: v for k, v in os.environ.items() if not k.endswith("_API_KEY")}
        self.environment |= {
            "WARPWRIGHT_HOME": str(home),
            "WARPWRIGHT_DATABASE_URL": database_url or "",
            **variables,
        }
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        self.http.close()
        for process in self.processes:
            process.kill()
            process.wait()
        if error:
            print(self.log)

    @property
    def log(self):
        return (self.home / "service.log").read_text()

    def start_server(self, *flags, workers=False):
        """With workers of its own it is a new interpreter, as a user would start it."""
        flags += () if workers else ("--no-workers",)
        return self._start("warpwright", "serve", "--port", str(self.port), *flags, fresh=workers)

    def start_worker(self, device="Simulated GPU", seconds=0.0):
        return self._start("tests.service.simulated_worker", device, str(seconds))

    def wait_for_workers(self, count):
        until(lambda: self.http.get("/healthz").json()["workers"] == count)

    def submit(self, **fields):
        response = self.http.post("/v1/runs", json={"task": TASK, **fields})
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def run(self, run_id):
        return self.http.get(f"/v1/runs/{run_id}").raise_for_status().json()

    def reached(self, run_id, statuses=FINISHED):
        return until(lambda: (run := self.run(run_id))["status"] in statuses and run)

    def events(self, run_id, after=0):
        headers = {"Last-Event-ID": str(after)}
        with self.http.stream("GET", f"/v1/runs/{run_id}/events", headers=headers) as response:
            return list(read_events(response))

    def jobs(self, **wanted):
        path = self.home / "jobs.jsonl"
        lines = map(json.loads, path.read_text().splitlines() if path.exists() else ())
        return [line for line in lines if wanted.items() <= line.items()]

    def held_run(self, **fields):
        """A run and its first evaluation, which does not end before `release`."""
        (self.home / "hold").touch()
        earlier = len(self.jobs(kind="evaluate", step="start"))
        run_id = self.submit(**fields)
        return run_id, until(lambda: self.jobs(kind="evaluate", step="start")[earlier:])[0]

    def release(self):
        (self.home / "hold").unlink(missing_ok=True)

    def _start(self, module, *arguments, fresh=False):
        with (self.home / "service.log").open("a") as log:
            if fresh or not self.forks:
                command = [sys.executable, "-m", module, *arguments]
                process = subprocess.Popen(command, cwd=ROOT, env=self.environment, stderr=log)
            else:
                process = Forked(module, arguments, self.environment, log.name)
        self.processes.append(process)
        return process
