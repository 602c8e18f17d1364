"""Runs through a real server, its queue and a worker."""

import json
from itertools import islice
from pathlib import Path

import pytest

from tests.graph.scripted import SMALL, TASK, kernel
from tests.service.harness import Service, read_events, until
from warpwright.cli.main import main


def test_a_run_delivers_its_files_and_a_gapless_log(service):
    run_id = service.submit(start_from=kernel(100))
    events = service.events(run_id)
    assert [event["id"] for event in events] == list(range(1, len(events) + 1))
    assert events[-1]["data"]["status"] == "done"
    run, base = service.run(run_id), f"/v1/runs/{run_id}"
    assert (
        run["speedup"] == service.http.get(f"{base}/result").json()["speedup"] == pytest.approx(4)
    )
    assert service.http.get(f"{base}/kernel").text == run["outcome"]["source"]
    assert len(service.http.get(f"{base}/candidates").json()["items"]) == run["trials"]
    report = service.http.get(f"{base}/report")
    assert "Simulated GPU" in report.text
    assert "sandbox" in report.headers["content-security-policy"]


def test_a_stream_goes_on_from_the_last_event_id(service):
    run_id, _ = service.held_run()
    with service.http.stream("GET", f"/v1/runs/{run_id}/events") as response:
        head = list(islice(read_events(response), 3))
    headers = {"Last-Event-ID": str(head[-1]["id"])}
    with service.http.stream("GET", f"/v1/runs/{run_id}/events", headers=headers) as response:
        service.release()
        tail = list(read_events(response))
    assert head + tail == service.events(run_id)
    headers = {"Last-Event-ID": str(tail[-1]["id"])}
    assert service.http.get(f"/v1/runs/{run_id}/events", headers=headers).status_code == 204


def test_cancel_stops_the_job_on_the_worker_and_resume_goes_on(service):
    run_id, job = service.held_run()
    assert service.http.post(f"/v1/runs/{run_id}/cancel").json()["status"] == "cancelled"
    assert until(lambda: service.jobs(job=job["job"], step="cancelled"))
    assert service.events(run_id)[-1]["data"]["status"] == "cancelled"
    service.release()
    service.http.post(f"/v1/runs/{run_id}/resume").raise_for_status()
    assert service.reached(run_id)["status"] == "done"
    assert "was cancelled" not in service.log


def test_a_request_that_was_not_understood_can_be_worded_again(service):
    run = service.reached(service.submit(task=None, request="Frobnicate it", max_trials=2))
    assert "frobnicate" in run["failure"]["cause"].lower()
    reply = service.http.post(f"/v1/runs/{run['id']}/messages", json={"text": "ReLU"}).json()
    again = service.reached(reply["run"]["id"])
    assert (again["parent"], again["setup"]["budget"]["max_trials"]) == (run["id"], 2)


def test_a_workers_refusal_reaches_the_user_as_it_was_raised(service):
    failure = service.reached(service.submit(task="import torch\nrows = 1\n"))["failure"]
    assert failure == {"cause": "The task defines no Model.", "mend": "Add one.", "exit_code": 2}


def test_a_message_that_changes_the_contract_asks_and_then_follows_up(service):
    run_id = service.reached(service.submit())["id"]
    route, words = f"/v1/runs/{run_id}/messages", {"text": "also 25000000 rows"}
    asked = service.http.post(route, json=words).json()
    assert (asked["needs_confirmation"], asked["run"]["id"]) == (True, run_id)
    follow_up = service.reached(
        service.http.post(route, json=words | {"confirm": True}).json()["run"]["id"]
    )
    assert (follow_up["status"], follow_up["parent"]) == ("done", run_id)
    assert SMALL in follow_up["setup"]["description"]["signatures"]


def test_an_external_model_is_answered_by_messages(service):
    run_id, answered = service.submit(model="external", max_trials=6), 0
    while (run := service.reached(run_id, ("waiting", "done", "failed")))["status"] == "waiting":
        if run["question"]:
            reply = {"text": f"```python\n{kernel(100)}```"}
            service.http.post(f"/v1/runs/{run_id}/messages", json=reply).raise_for_status()
            answered += 1
    assert answered and run["speedup"] == pytest.approx(4)


@pytest.mark.parametrize(("fault", "correct"), [("", True), ("hidden", False)])
def test_a_check_gives_the_verdict_of_the_hidden_shapes_too(service, fault, correct):
    body = {"task": TASK, "candidate": kernel(100, fault=fault)}
    assert service.http.post("/v1/checks", json=body).json()["correct"] is correct


def test_the_batch_command_submits_to_a_server_and_finds_its_batch_again(service, tmp_path, capsys):
    (tmp_path / "relu.py").write_text(TASK)
    (tmp_path / "plan.csv").write_text("task\nrelu.py\n\nmissing.py\n")
    out, ids = tmp_path / "out", set()
    for _ in range(2):
        with pytest.raises(SystemExit, match="1"):
            main(
                [
                    "batch",
                    str(tmp_path / "plan.csv"),
                    f"--out={out}",
                    f"--server={service.url}",
                    "--json",
                ]
            )
        summary = json.loads(capsys.readouterr().out)
        ids.add(summary["id"])
    assert len(ids) == 1
    assert [(row["line"], row["status"]) for row in summary["rows"]] == [(2, "done"), (4, "failed")]
    assert "class ModelNew" in (out / "relu" / "kernel.py").read_text()


def test_one_sentence_gives_a_checked_kernel_with_nothing_else_started(tmp_path):
    """No simulation: the server's own worker, the real judge, and the interpreter."""
    key = "sk-a-key-that-must-stay-in-the-server"
    with Service(tmp_path, OPENAI_API_KEY=key) as service:
        server = service.start_server("--model", "none", workers=True)
        until(lambda: service.http.get("/healthz").json()["workers"])
        run = service.reached(service.submit(task=None, request="Softmax over 64 x 1000 in fp32."))
        assert run["status"] == "done", run["failure"]
        assert run["outcome"]["final"]["verdict"]["correct"]
        assert "@triton.jit" in service.http.get(f"/v1/runs/{run['id']}/kernel").text

        process = Path(f"/proc/{server.pid}")
        assert "libtorch" not in (process / "maps").read_text()
        children = (tasks.read_text().split() for tasks in process.glob("task/*/children"))
        workers = [Path("/proc", pid) for pids in children for pid in pids]
        assert workers and not any(key.encode() in (w / "environ").read_bytes() for w in workers)
        server.kill()
        until(lambda: not any(map(is_alive, workers)))
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    assert not any(key.encode() in path.read_bytes() for path in files)


def is_alive(process):
    try:
        return bool((process / "cmdline").read_bytes())
    except OSError:
        return False
