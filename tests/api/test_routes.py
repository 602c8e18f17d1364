"""The routes on their own: runs are accepted here, and nothing drives them."""

import base64

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.graph.scripted import TASK, kernel

RUN = {"request": "Softmax"}


def test_a_submission_becomes_the_request_that_the_flags_would_give(client, store):
    shapes = ["rows=2..9", {"rows": 5, "mode": "a"}, {}]
    body = {"task": TASK, "shapes": shapes, "max_trials": 3, "libraries": "none"}
    response = client.post("/v1/runs", json=body)
    assert response.status_code == 202
    assert client.get(response.headers["location"]).json()["status"] == "queued"
    request = store.ledgers.get(response.json()["id"]).request
    assert [cell.label for cell in request.cells] == [
        "rows=9",
        "rows=2",
        "mode=a,rows=5",
        "default",
    ]
    assert (request.budget.max_trials, request.constraints.libraries) == (3, "none")


@pytest.mark.parametrize(
    ("content", "status", "detail"),
    [
        ("{", 400, "not valid JSON"),
        ("{}", 422, "nothing to optimise"),
        ('{"request": "a", "max_trials": 0}', 422, "max_trials: Input should be greater"),
        ('{"request": "a", "max_cost": NaN}', 422, "max_cost: Input should be a finite"),
        ('{"request": "a\\u0000"}', 422, "NUL character"),
        ('{"request": "\\ud800"}', 422, "request:"),
        ('{"request": "a", "model": "gpt"}', 422, "There is no model"),
        ('{"request": "a", "shapes": ["4096"]}', 422, "cannot be read"),
        ('{"request": "a", "shapes": "n=8"}', 422, 'shapes: write it as in ["tokens=512"]'),
        ('{"request": "a", "tolerance": 0.1}', 422, 'tolerance: write it as in {"rtol"'),
    ],
)
def test_a_bad_body_gets_a_problem_document(client, store, content, status, detail):
    response = client.post(
        "/v1/runs", content=content, headers={"Content-Type": "application/json"}
    )
    assert response.headers["content-type"] == "application/problem+json"
    assert response.status_code == response.json()["status"] == status
    assert detail in response.json()["detail"]
    assert store.runs.page() == []


@pytest.mark.parametrize("route", ["", "/events", "/candidates", "/kernel", "/report", "/result"])
def test_an_unknown_run_is_not_found(client, route):
    assert client.get(f"/v1/runs/nothing{route}").status_code == 404


def test_there_is_no_kernel_before_the_run_ends(client):
    location = client.post("/v1/runs", json=RUN).headers["location"]
    response = client.get(f"{location}/kernel")
    assert response.status_code == 409
    assert "queued" in response.json()["detail"]


@pytest.mark.parametrize(
    ("route", "body", "other"),
    [("/v1/runs", RUN, {"request": "GELU"}), ("/v1/batches", {"runs": ["A"]}, {"runs": ["B"]})],
)
def test_an_idempotency_key_starts_its_work_once(open_client, store, route, body, other):
    client, key = open_client(max_queued_runs=1), {"Idempotency-Key": "one"}
    first, again = (client.post(route, json=body, headers=key) for _ in range(2))
    assert (again.status_code, again.json()["id"]) == (202, first.json()["id"])
    assert client.post(route, json=other, headers=key).status_code == 409
    assert len(store.runs.page()) == 1


def test_a_full_queue_refuses_until_there_is_room(open_client):
    client = open_client(max_queued_runs=2)
    location = client.post("/v1/runs", json=RUN).headers["location"]
    refused = client.post("/v1/batches", json={"runs": ["A", "B"]})
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "10")
    assert client.post(f"{location}/cancel").json()["status"] == "cancelled"
    assert client.post("/v1/batches", json={"runs": ["A", "B"]}).status_code == 202


@pytest.mark.parametrize(("route", "body"), [("/v1/runs", RUN), ("/v1/batches", {"runs": ["A"]})])
def test_pages_give_everything_once_newest_first(client, route, body):
    ids = [client.post(route, json=body).json()["id"] for _ in range(4)]
    first = client.get(route, params={"limit": 2}).json()
    client.post(route, json=body)
    second = client.get(route, params={"limit": 2, "after": first["next"]}).json()
    assert [item["id"] for item in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None


def test_a_bad_row_fails_alone_and_cancel_ends_the_rest(client):
    rows = ["Softmax", {"request": "GELU", "max_trials": "many"}, {"request": "A", "target": "z80"}]
    batch = client.post("/v1/batches", json={"runs": rows}).json()
    assert [(row["line"], row["status"]) for row in batch["rows"]] == [
        (1, "queued"),
        (2, "failed"),
        (3, "failed"),
    ]
    assert "z80" in batch["rows"][2]["message"]
    assert client.post(f"/v1/batches/{batch['id']}/cancel").json()["status"] == "cancelled"


def test_an_uploaded_table_finds_its_tasks_and_shares_the_budget(client, store):
    table = "Task;Max tokens\r\nrelu.py;\r\nrelu.py;10\r\n".encode("utf-16")
    files = {"plan.csv": table, "relu.py": TASK.encode()}
    encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
    batch = client.post("/v1/batches", json={"files": encoded, "total_tokens": 101}).json()
    requests = [store.ledgers.get(row["run"]).request for row in batch["rows"]]
    assert batch["name"] == "plan.csv"
    assert [(r.name, r.reference.source, r.budget.max_tokens) for r in requests] == [
        ("relu", TASK, 50),
        ("relu-2", TASK, 10),
    ]


@pytest.mark.parametrize(
    ("body", "detail"),
    [({}, "no rows"), ({"runs": list("ABC")}, "more than 2"), ({"files": {"a.py": "é"}}, "base64")],
)
def test_a_batch_that_cannot_be_read_is_refused_whole(open_client, body, detail):
    response = open_client(max_batch_rows=2).post("/v1/batches", json=body)
    assert response.status_code == 422
    assert detail in response.json()["detail"]


def test_a_tensor_over_the_limit_is_refused_in_the_answer_on_every_route(open_client, store):
    client, large = open_client(max_tensor_bytes=10**6), {"task": TASK}
    for route, body in (("runs", large), ("checks", large | {"candidate": kernel(1)})):
        response = client.post(f"/v1/{route}", json=body)
        assert response.status_code == 422 and "200,000,000 bytes" in response.json()["detail"]
    rows = client.post("/v1/batches", json={"runs": [large, "ReLU on 8 x 8"]}).json()["rows"]
    assert [row["status"] for row in rows] == ["failed", "queued"]
    assert "200,000,000 bytes" in rows[0]["message"] and len(store.runs.page()) == 1


def test_a_check_with_no_worker_is_refused_rather_than_left_to_hang(client):
    response = client.post("/v1/checks", json={"task": TASK, "candidate": kernel(1)})
    assert response.status_code == 503


def test_metrics_count_runs_and_requests(client):
    client.post("/v1/runs", json=RUN)
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["warpwright_runs", "queued"] == 1
    assert samples["warpwright_http_request_seconds_count", "start_run", "202"] == 1
