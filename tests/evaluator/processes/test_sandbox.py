"""Task code tries each thing on a file, a socket or a process that the test has made for it."""

import socket
import subprocess
import sys

import pytest

from tests.evaluator.kit import contract_for, judge, kernel, machine_of, task
from warpwright.evaluator.protocol import DescribeJob

ATTEMPT = """
import os, resource, signal, socket
n = 3
try:
    {code}
    outcome = "done"
except (OSError, MemoryError, ValueError) as error:
    outcome = "refused"
"""


@pytest.fixture
def attempt(executor):
    def run(layer, code):
        if not machine_of(executor).confinement[layer]:
            pytest.skip(f"this kernel cannot confine {layer}")
        contract = contract_for(task(constants=ATTEMPT.format(code=code)))
        return executor.run(DescribeJob(contract=contract)).constants["outcome"]

    return run


@pytest.fixture
def bystander():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


def test_only_the_scratch_folder_is_open(attempt, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("mine")
    mode = secret.stat().st_mode
    assert attempt("files", "open('note', 'w').write('x')") == "done"
    assert attempt("files", f"open({str(secret)!r}).read()") == "refused"
    assert (
        attempt("files", f"os.chmod({str(secret)!r}, 0); os.remove({str(secret)!r})") == "refused"
    )
    assert (secret.read_text(), secret.stat().st_mode) == ("mine", mode)


def test_no_socket_can_be_reached(attempt, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "s")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(path)
        unix.listen()
        assert attempt("network", f"socket.create_connection({tcp.getsockname()})") == "refused"
        assert attempt("syscalls", f"socket.socket(socket.AF_UNIX).connect({path!r})") == "refused"


def test_another_process_can_be_neither_signalled_nor_read(attempt, bystander):
    assert attempt("signals", f"os.kill({bystander.pid}, signal.SIGKILL)") == "refused"
    assert attempt("keys", f"open('/proc/{bystander.pid}/environ').read()") == "refused"
    assert bystander.poll() is None


def test_the_memory_limit_cannot_be_raised(attempt):
    assert attempt("limits", "resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))") == "refused"


def test_a_candidate_is_confined_too_and_may_print_without_end(executor, tmp_path):
    source = kernel(preamble=f"print('x' * 20_000_000)\nopen({str(tmp_path / 'escaped')!r}, 'w')")
    if not machine_of(executor).confinement["files"]:
        pytest.skip("this kernel cannot confine files")
    assert "PermissionError" in judge(executor, task(), source).reason
    assert not (tmp_path / "escaped").exists()
