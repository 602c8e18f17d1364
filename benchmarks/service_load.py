"""The service under load, on loopback: `python -m benchmarks.service_load` from the repository.

The server, queues, workers and graph are real. The GPUs are SIMULATED: a timing is a sleep. So
these figures say what the service costs, and nothing about kernels. With WARPWRIGHT_DATABASE_URL
naming an empty Postgres database, give one scenario as the argument.
"""

import os
import statistics
import sys
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.graph.scripted import TASK
from tests.service.harness import Service, read_events, until

STREAMS = 50
CLIENTS = 4
REQUESTS = 2000
TIMING_SECONDS = 1.0


@contextmanager
def service_with(workers):
    database_url = os.environ.get("WARPWRIGHT_DATABASE_URL")
    with (
        tempfile.TemporaryDirectory() as home,
        Service(Path(home), database_url, forks=False) as service,
    ):
        service.start_server()
        for _ in range(workers):
            service.start_worker(seconds=TIMING_SECONDS)
        service.wait_for_workers(workers)
        yield service


def submit(service, count, first=0):
    """Each task differs, so that no run is answered from what an earlier one stored."""
    rows = [{"task": TASK.replace("x.relu()", f"x.relu() * {first + n}")} for n in range(count)]
    return service.http.post("/v1/batches", json={"runs": rows}).raise_for_status().json()


def latencies(service, paths):
    def one(path):
        start = time.perf_counter()
        service.http.get(path).raise_for_status()
        return 1000 * (time.perf_counter() - start)

    with ThreadPoolExecutor(CLIENTS) as clients:
        percentiles = statistics.quantiles(clients.map(one, paths), n=100, method="inclusive")
    return f"p50 {percentiles[49]:.1f} ms, p99 {percentiles[98]:.1f} ms ({len(paths)} requests)"


def footprint(service):
    process = Path(f"/proc/{service.processes[0].pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    peak = int(status["VmHWM"].split()[0]) * 1024 / 1e6
    return f"peak {peak:.0f} MB, torch loaded: {'libtorch' in (process / 'maps').read_text()}"


def keep_a_stream_open(service, waiting, opened):
    with suppress(httpx.HTTPError, RuntimeError, IndexError):  # the service has been stopped
        while True:
            with service.http.stream("GET", f"/v1/runs/{waiting.popleft()}/events") as response:
                opened.release()
                deque(read_events(response), maxlen=0)


def streams():
    """Status requests while 1,000 runs are queued, 50 streams are open and two workers work."""
    with service_with(workers=2) as service:
        batches = [submit(service, 1000), submit(service, 100, first=1000)]
        run_ids = [row["run"] for batch in batches for row in batch["rows"]]
        waiting, opened = deque(run_ids), threading.Semaphore(0)
        for _ in range(STREAMS):
            arguments = (service, waiting, opened)
            threading.Thread(target=keep_a_stream_open, args=arguments, daemon=True).start()
            opened.acquire()
        service.reached(run_ids[0])
        paths = [f"/v1/runs/{run_ids[n % len(run_ids)]}" for n in range(REQUESTS)]
        print("  status:", latencies(service, paths))
        counts = [service.http.get(f"/v1/batches/{b['id']}").json()["counts"] for b in batches]
        print("  still queued:", sum(count["queued"] for count in counts))
        print("  server:", footprint(service))


def scale():
    """10,000 queued runs, in ten batches, with two workers at work."""
    with service_with(workers=2) as service:
        start = time.perf_counter()
        batches = [submit(service, 1000, first=1000 * n) for n in range(10)]
        print(f"  accepted in {time.perf_counter() - start:.1f} s")
        run_ids = [row["run"] for batch in batches for row in batch["rows"]]
        print("  status:", latencies(service, [f"/v1/runs/{run}" for run in run_ids[::10]]))
        print("  a page:", latencies(service, [f"/v1/runs?after={run}" for run in run_ids[::50]]))
        print("  a batch:", latencies(service, [f"/v1/batches/{b['id']}" for b in batches * 2]))
        print("  server:", footprint(service))


def throughput():
    """Runs a minute with SIMULATED GPUs, on which each timing takes one second."""
    for workers in (1, 2, 4):
        with service_with(workers) as service:
            service.reached(submit(service, 1, first=-1)["rows"][0]["run"])  # imports the graph
            start = time.time()
            for row in submit(service, 12 * workers)["rows"]:
                service.events(row["run"])
            seconds = time.time() - start
            ended = [job for job in service.jobs(step="end") if job["at"] > start]
            timings = sum(job["kind"] in ("baseline", "evaluate") for job in ended)
            busy = timings * TIMING_SECONDS / (seconds * workers)
            print(
                f"  {workers} workers: {60 * 12 * workers / seconds:.1f} runs/min, {busy:.0%} busy"
            )


def recovery():
    """From a cancel to the end of its job, and from `kill -9` of a worker to its job's restart."""
    with service_with(workers=2) as service:
        delays = []
        for _ in range(10):
            run_id, _job = service.held_run()
            start = time.time()
            service.http.post(f"/v1/runs/{run_id}/cancel")
            stopped = until(lambda: service.jobs(step="cancelled")[len(delays) :])
            delays.append(stopped[0]["at"] - start)
        print(
            f"  cancel: median {statistics.median(delays):.2f} s, worst {max(delays):.2f} s of 10"
        )
        _, job = service.held_run()
        earlier, start = len(service.jobs(kind="evaluate", step="start")), time.time()
        next(process for process in service.processes if process.pid == job["pid"]).kill()
        taken = until(lambda: service.jobs(kind="evaluate", step="start")[earlier:])
        print(f"  takeover: {taken[0]['at'] - start:.1f} s")


if __name__ == "__main__":
    scenarios = {run.__name__: run for run in (streams, scale, throughput, recovery)}
    for name in sys.argv[1:] or scenarios:
        print(f"{name}: {scenarios[name].__doc__}")
        scenarios[name]()
        print(f"  load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores", flush=True)
