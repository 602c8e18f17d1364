from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.graph.scripted import SMALL, TASK, kernel
from tests.service.harness import Service, until
from warpwright.contract.readings import Machine
from warpwright.service.fleet.executor import choose_device


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = {"WARPWRIGHT_LEASE_SECONDS": "3", "WARPWRIGHT_MAX_TENSOR_BYTES": "150000000"}
    with Service(tmp_path_factory.mktemp("fleet"), **limits) as service:
        service.start_server()
        yield service


@pytest.fixture
def service(server):
    """The server with no worker."""
    yield server
    for worker in server.processes[1:]:
        worker.terminate()
    server.wait_for_workers(0)
    server.release()


def test_a_run_stays_on_its_model_of_gpu_and_outlives_its_worker(service):
    first = service.start_worker("Model A")
    service.wait_for_workers(1)
    run_id, held = service.held_run(shapes=[SMALL])
    service.start_worker("Model B")
    service.wait_for_workers(2)
    first.kill()
    service.wait_for_workers(1)
    heir = service.start_worker("Model A")
    until(lambda: service.jobs(job=held["job"], pid=heir.pid))
    service.release()
    assert service.reached(run_id)["status"] == "done"
    assert {job["kind"] for job in service.jobs(device="Model B")} == {"machine"}
    assert len(service.jobs(kind="baseline", step="start")) == 1


def test_a_tensor_over_the_limit_is_refused_at_once_or_else_at_intake(service):
    refusal = service.http.post("/v1/runs", json={"task": TASK})
    assert refusal.status_code == 422 and "200,000,000 bytes" in refusal.json()["detail"]
    service.start_worker()
    run = service.submit(task=TASK.replace("randn(rows)", "randn(int(rows))"))
    assert "200,000,000 bytes" in service.reached(run)["failure"]["cause"]


def test_a_check_whose_last_worker_leaves_is_answered(service):
    worker = service.start_worker("Model C")
    service.wait_for_workers(1)
    (service.home / "hold").touch()
    body = {"task": TASK, "candidate": kernel(1, 1), "shapes": [SMALL]}
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(service.http.post, "/v1/checks", json=body)
        until(lambda: service.jobs(kind="evaluate", pid=worker.pid))
        worker.terminate()
        assert asked.result().status_code == 503
    assert worker.wait() == 0


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_run_outlives_the_loss_of_every_connection_to_postgres(tmp_path, database_url):
    with Service(tmp_path, database_url) as service:
        service.start_server()
        service.start_worker()
        service.wait_for_workers(1)
        run_id, _ = service.held_run()
        with psycopg.connect(database_url) as connection:
            connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
        service.release()
        until(lambda: service.http.get("/healthz").is_success)
        run = service.reached(run_id)
        assert run["status"] == "done", run["failure"]


def test_a_new_run_goes_to_a_gpu_of_its_target_and_never_to_a_cpu_beside_a_gpu():
    fleet = [Machine(device="A", target="sm_80"), Machine(device="H", target="sm_90"), Machine()]
    assert {choose_device(fleet, "sm_80") for _ in range(40)} == {"A"}
    assert {choose_device(fleet, None) for _ in range(200)} == {"A", "H"}
    assert choose_device([Machine()], "sm_90") == "no GPU"
