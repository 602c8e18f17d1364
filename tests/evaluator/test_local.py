import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.evaluator.kit import contract_for, judge, kernel, task
from warpwright.contract.contract import Contract, Reference
from warpwright.contract.errors import CancelledError, InputError
from warpwright.evaluator import gpus
from warpwright.evaluator.local import LocalExecutor
from warpwright.evaluator.protocol import DescribeJob, MachineJob

# It detaches a child, ignores SIGTERM and spins, after naming itself so that it can be found.
STUBBORN = """
import ctypes, os, signal
if os.fork() == 0:
    os.setsid()
signal.signal(signal.SIGTERM, signal.SIG_IGN)
ctypes.CDLL(None).prctl(15, b"{name}")
while True:
    pass
"""
OWNER = """
import sys
from tests.evaluator.kit import contract_for
from warpwright.evaluator.local import LocalExecutor
from warpwright.evaluator.protocol import DescribeJob

executor = LocalExecutor()
assert "torch" not in sys.modules
executor.run(DescribeJob(contract=contract_for(sys.argv[1])))
"""


def running(name):
    found = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            found += any(f"({name}) {state}" in path.read_text() for state in "RSD")
        except OSError:
            continue
    return found


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_cancelling_ends_all_that_a_job_started_and_spares_other_jobs(executor):
    name, cancel = f"cancel{os.getpid()}", threading.Event()
    job = DescribeJob(contract=contract_for(STUBBORN.format(name=name)))
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(executor.run, job, cancel)
        wait_until(lambda: running(name) == 2, 120)
        assert executor.run(MachineJob()).versions["torch"]
        cancel.set()
        with pytest.raises(CancelledError):
            stuck.result()
    wait_until(lambda: not running(name), 10)


def test_nothing_outlives_an_owner_that_is_killed(tmp_path):
    name = f"orphan{os.getpid()}"
    command = [sys.executable, "-c", OWNER, STUBBORN.format(name=name)]
    root, environment = Path(__file__).parents[2], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=root, env=environment) as owner:
        try:
            wait_until(lambda: running(name) == 2 or owner.poll() is not None, 120)
            assert list(tmp_path.glob("warpwright-*"))
        finally:
            owner.send_signal(signal.SIGKILL)
    wait_until(lambda: not running(name) and not list(tmp_path.glob("warpwright-*")), 10)


def test_a_task_gets_its_attachments_and_none_of_the_keys(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2")
    constants = """
        import os, pathlib
        n = int(pathlib.Path(__file__).with_name("size.txt").read_text())
        seen = repr(os.environ) + open("/proc/self/environ").read()
    """
    reference = Reference(source=task(constants=constants), attachments={"size.txt": "abc"})
    with LocalExecutor(blobs={"abc": b"17"}.__getitem__) as executor:
        described = executor.run(DescribeJob(contract=Contract(reference=reference)))
    assert described.constants["n"] == 17
    assert "PATH" in described.constants["seen"]
    assert "hunter2" not in described.constants["seen"]
    with pytest.raises(CancelledError):
        executor.run(MachineJob())


def test_a_gpu_that_is_not_there_is_named():
    with pytest.raises(InputError, match="no GPU 99"):
        LocalExecutor(gpu=99)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [("1,0", "ba"), ("", ""), ("0,-1,1", "a"), ("GPU-b", "b"), ("GPU-", ""), ("7,0", "")],
)
def test_visible_devices_are_read_as_cuda_reads_them(chosen, expected):
    assert gpus._select(["GPU-a", "GPU-b"], chosen) == [f"GPU-{letter}" for letter in expected]


def test_a_judge_serves_its_task_again_but_no_worker_outlives_its_job(executor):
    name = f"worker{os.getpid()}"
    # The reference doubles only in a process that has run it at n=299.
    tells_process = task(
        "return x * 2 if has_seen_299(x) else x",
        constants="""
            import sys
            n = 300
            def has_seen_299(x):
                if x.numel() == 299:
                    sys.has_judged = True
                return hasattr(sys, "has_judged")
        """,
    )
    source = kernel(preamble=f"import ctypes\nctypes.CDLL(None).prctl(15, b'{name}')")
    assert not judge(executor, tells_process, source).correct
    assert judge(executor, tells_process, source, ["n=299"]).correct
    assert judge(executor, tells_process, source).correct
    wait_until(lambda: not running(name), 10)
