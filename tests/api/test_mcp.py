"""The SDK's own client against the server: in process on the simulated GPU, and over stdio."""

import asyncio
import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.agents.modelled.bench import design, whole
from tests.graph.scripted import TASK, kernel
from tests.service.harness import ROOT
from warpwright.api.mcp.driver import Driver
from warpwright.api.mcp.server import build_server


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


def test_a_client_is_the_model_of_its_run(bench, store):
    async def session(server):
        async with Client(server) as client:
            view = await call(client, "optimize", task=TASK)
            assert "Design faster ways" in view["questions"][0]["prompt"]
            for reply in (design(), whole(100)):
                view = await call(client, "answer", run=view["run"], reply=reply)
            assert (view["status"], view["speedup"]) == ("done", 4)
            assert "us=100" in view["kernel"]

            (seed,) = (await call(client, "search_seeds", words="relu"))["result"]
            assert "us=100" in (await call(client, "get_seed", seed=seed["id"]))["result"]
            checked = await call(client, "check", task=TASK, kernel=kernel(1, fault="wrong"))
            assert not checked["verdict"]["correct"]
            profile = await call(client, "profile", task=TASK, kernel=kernel(100))
            assert profile["limiter"] == "small-grid"
            receipt = await call(client, "steer", run=view["run"], message="no atomics")
            assert receipt["needs_confirmation"]

            refused = await client.call_tool("answer", {"run": view["run"], "reply": "late"})
            assert refused.is_error
            assert "has no open question" in refused.content[0].text

    with Driver(store, bench.gpu) as driver:
        asyncio.run(session(build_server(store, bench.gpu, driver)))


ON_A_SIMULATED_GPU = """
from contextlib import nullcontext
from tests.service.simulated_worker import SlowGpu
from warpwright.contract.settings import Settings
from warpwright.service import local
local.LocalGpus = lambda *_: nullcontext(SlowGpu(Settings().home))
"""


@pytest.mark.parametrize(
    "prelude",
    [pytest.param(ON_A_SIMULATED_GPU, id="simulated"), pytest.param("", marks=pytest.mark.slow)],
)
def test_a_client_drives_a_run_over_stdio(tmp_path, prelude):
    program = f"{prelude}from warpwright.cli.main import main; main()"
    command = StdioServerParameters(
        command=sys.executable,
        args=["-c", program, "mcp", "--gpus", "none"],
        cwd=ROOT,
        env=os.environ | {"WARPWRIGHT_HOME": str(tmp_path)},
    )

    async def session():
        async with Client(command) as client:
            view = await call(client, "optimize", task=TASK, model="none", wait=0)
            while view["status"] in ("queued", "running"):
                view = await call(client, "resume", run=view["run"])
            return view

    view = asyncio.run(session())
    assert view["status"] == "done", view["summary"]
    assert "@triton.jit" in view["kernel"]
