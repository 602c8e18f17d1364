import io
import subprocess
import sys
from types import SimpleNamespace

import pytest

import warpwright
from warpwright.cli.main import main
from warpwright.contract import system
from warpwright.contract.request import RunRequest

ON_WINDOWS = """
import sys
import filelock, httpx, platformdirs, sqlalchemy, typer, uvicorn
sys.modules.update(dict.fromkeys(["fcntl", "resource", "triton", "landlockpy", "seccompy"]))
sys.platform = "win32"
import warpwright.api.client, warpwright.api.server, warpwright.delivery.export
import warpwright.cli.batch_view, warpwright.cli.session, warpwright.evaluator.health
"""


@pytest.mark.parametrize("command", ["optimize ReLU", "serve", "worker", "mcp"])
def test_another_system_is_told_what_works_and_no_run_is_left(command, store, monkeypatch, capsys):
    monkeypatch.setenv("WARPWRIGHT_HOME", str(store.database.home))
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform="darwin"))
    with pytest.raises(SystemExit, match="1"):
        main(command.split())
    assert "batch --server URL" in capsys.readouterr().err
    assert store.runs.page() == []


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setattr(system, "find_spec", lambda name: name != "triton")
    with pytest.raises(warpwright.WarpwrightError, match="pip install triton`"):
        warpwright.optimize(abs, ())


def test_what_judges_nothing_imports_without_the_modules_that_windows_lacks():
    subprocess.run([sys.executable, "-c", ON_WINDOWS], check=True)


def test_a_name_that_the_terminal_cannot_show_is_escaped(store, monkeypatch):
    monkeypatch.setenv("WARPWRIGHT_HOME", str(store.database.home))
    store.runs.create(RunRequest(name="café", request="ReLU"))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii"))
    with pytest.raises(SystemExit, match="0"):
        main(["runs"])
    assert rb"caf\xe9" in written.getvalue()
