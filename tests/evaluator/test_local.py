import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.evaluator.kit import contract_for, judge, kernel, task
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
# It reports what one task saw, and then starts another that never ends.
OWNER = """
import sys
from warpwright.contract.contract import Contract, Reference
from warpwright.evaluator.local import LocalExecutor
from warpwright.evaluator.protocol import DescribeJob

executor = LocalExecutor(blobs={"abc": b"17"}.__getitem__)
for source in sys.argv[1:]:
    reference = Reference(source=source, attachments={"size.txt": "abc"})
    print(executor.run(DescribeJob(contract=Contract(reference=reference))).model_dump_json())
    assert "torch" not in sys.modules
"""
CURIOUS = """
    import os, pathlib
    n = int(pathlib.Path(__file__).with_name("size.txt").read_text())
    seen = repr(os.environ) + open("/proc/self/environ").read()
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


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    name, folder = f"orphan{os.getpid()}", tmp_path_factory.mktemp("owner")
    command = [sys.executable, "-uc", OWNER, task(constants=CURIOUS), STUBBORN.format(name=name)]
    environment = os.environ | {"TMPDIR": str(folder), "SOME_API_KEY": "hunter2"}
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE) as process:
        try:
            constants = json.loads(process.stdout.readline())["constants"]
            yield SimpleNamespace(process=process, name=name, folder=folder, constants=constants)
        finally:
            process.kill()


def test_a_task_gets_its_attachments_and_none_of_the_keys(owner):
    assert owner.constants["n"] == 17
    assert "PATH" in owner.constants["seen"]
    assert "hunter2" not in owner.constants["seen"]


def test_nothing_outlives_an_owner_that_is_killed(owner):
    wait_until(lambda: running(owner.name) == 2 or owner.process.poll() is not None, 120)
    assert owner.process.poll() is None
    assert list(owner.folder.glob("warpwright-*"))
    owner.process.kill()
    wait_until(lambda: not running(owner.name) and not list(owner.folder.glob("warpwright-*")), 10)


def test_a_closed_executor_takes_no_jobs():
    executor = LocalExecutor()
    executor.close()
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
