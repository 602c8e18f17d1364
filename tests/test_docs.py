"""The manual's commands parse and run, and its links lead somewhere."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from tests.service.harness import Service, until
from warpwright.cli.main import build_app
from warpwright.graph.wiring import EDGES, build_graph
from warpwright.service.batch_files.files import DiskFiles
from warpwright.service.batch_files.reader import read_batch
from warpwright.service.submission import Options

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
STAND_INS = {
    "task.py": "examples/own_kernel/task.py",
    "my_op.py": "examples/latency/task.py",
    "my_kernel.py": "examples/own_kernel/kernel.py",
    "tasks/attention.py": "examples/energy/task.py",
}
"""The files that the manual takes its reader to have."""
NOT_RUN = {
    r"--model (anthropic|openai)": "needs a provider",
    r"^warpwright (answer|resume|steer) ": "needs a model's reply: tests/cli/test_answer.py",
    r"^warpwright tensilelite ": "needs a library's log: tests/tools/tensilelite",
    r"flashinfer_trace/|export last --out solution": "needs the benchmark's data set",
    r"--target gfx90a": "needs the plug-in installed: tests/test_example_plugin.py",
    r"decoder.py --out ": "is sized for a GPU; its small form runs",
    r"^warpwright (serve|worker)": "does not end; the curl commands run against one",
    r"benchmarks[/.]|^pip |^make |^docker ": "installs or measures",
    r"\[--|\b(SEED|TASK)\b": "is a synopsis",
}
NEEDS_A_GPU = r" examples/(cuda|amd)/"
"""Without one, these must say that they verify nothing."""


def commands(page):
    text = page.read_text().replace("\\\n", " ")
    fenced = re.findall(r"^```(?:sh|bash)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    indented = re.findall(r"^    ((?:warpwright|python) .*)", text, re.MULTILINE)
    lines = (line.strip() for block in (*fenced, *indented) for line in block.splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def words_of(line):
    return shlex.split(line, comments=True)


def runnable(page):
    lines = [line for line in commands(page) if re.match(r"(warpwright|python|curl) ", line)]
    return [line for line in lines if not any(re.search(pattern, line) for pattern in NOT_RUN)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="module")
def root_command():
    return typer.main.get_command(build_app())


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_name_real_flags_and_files(page, root_command):
    for line in commands(page):
        program, *words = words_of(line)
        for path in re.findall(r"(?<![\w/])(?:examples|benchmarks|docker)/[\w/.-]+", line):
            assert (ROOT / path).exists(), line
        if program == "warpwright":
            command = root_command
            while words and words[0] in getattr(command, "commands", ()):
                command = command.commands[words.pop(0)]
            flags = {flag for parameter in command.params for flag in parameter.opts}
            assert command is not root_command, line
            assert {*re.findall(r"(?<![\w-])--[\w-]+", " ".join(words))} <= flags, line


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_architectures_graph_is_the_codes():
    page = (ROOT / "docs" / "architecture.md").read_text()
    drawn = {
        (source, turn, target)
        for source, turns, target in re.findall(r"(\w+) -->(?:\|(.*)\|)? (\w+)", page)
        for turn in (turns or "go on").split(", ")
    }
    edges = build_graph(run=None).compile().get_graph().edges
    inner = (edge for edge in edges if "__" not in edge.source + edge.target)
    assert {(source, target) for source, _, target in drawn} == {e[:2] for e in inner}
    turns = {(node.__name__, *edge) for node, own in EDGES.items() for edge in own.items()}
    assert drawn - turns == {("drafter", "go on", "evaluator")}


def test_the_example_batch_has_no_bad_row():
    rows = read_batch(DiskFiles(ROOT / "examples" / "batch" / "plan.csv"), Options()).rows
    assert [(row.name, row.problem) for row in rows] == [("norm", ""), ("activation", "")]


@pytest.fixture
def desk(tmp_path):
    """A reader's folder."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "tasks").mkdir()
    for name, source in STAND_INS.items():
        shutil.copy(ROOT / source, tmp_path / name)
    (tmp_path / "plan.csv").write_text("task,max_trials\ntasks/attention.py,1\n")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=name_of)
def test_commands_run(page, desk):
    environment = os.environ | {"WARPWRIGHT_HOME": str(desk / "home")}
    for line in runnable(page):
        program, *words = words_of(line)
        if program == "curl":
            continue
        if words[:2] == ["check", "my_op.py"]:  # a kernel for that task is the one just written
            newest = max(desk.glob("out/*/kernel.py"), key=os.path.getmtime)
            shutil.copy(newest, desk / "my_kernel.py")
        start = [sys.executable, *(["-m", "warpwright"] if program == "warpwright" else [])]
        ended = subprocess.run(
            [*start, *words], cwd=desk, env=environment, capture_output=True, text=True
        )
        said = ended.stdout + ended.stderr
        says_so = re.search(NEEDS_A_GPU, line) and re.search("verified|needs a GPU", said)
        assert ended.returncode in ((0, 3) if "external" in words else (0,)) or says_so, said


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl_commands_run(desk):
    lines = [line for page in PAGES for line in runnable(page) if line.startswith("curl ")]
    with Service(desk / "home") as service:
        service.start_server("--model", "none", workers=True)
        until(lambda: service.http.get("/healthz").json()["workers"])
        latest = ""
        for line in lines:
            line = line.replace("localhost:8000", service.url).replace("/ID/", f"/{latest}/")
            options = ["--silent", "--fail", "--noproxy", "*"]
            answer = subprocess.check_output([*words_of(line), *options], cwd=desk, text=True)
            latest = json.loads(answer)["id"] if " -d " in line else latest
    assert "class ModelNew" in (desk / "kernel.py").read_text()
