import inspect
import json

import pytest
import torch

from tests.delivery.ledgers import finished, load, searched
from warpwright.cli.main import main
from warpwright.contract.errors import InputError
from warpwright.contract.request import Benchmark
from warpwright.delivery.export import export
from warpwright.delivery.package import default_name

TASK = """\
import torch


def solve(x, residual):
    return x + residual


class Model(torch.nn.Module):
    def forward(self, x, residual):
        return solve(x, residual)
"""


def benchmark_run(format, task=TASK):
    ledger = finished(
        1, 1, 1, task=task, sources={1: f"{task}\n\nclass ModelNew(Model):\n    pass\n"}
    )
    request = ledger.request.model_copy(
        update={"benchmark": Benchmark(format=format, task="sum_h8")}
    )
    return ledger.model_copy(update={"request": request})


@pytest.mark.parametrize(
    ("format", "spec"),
    [
        ("flashinfer-bench", {"language": "python", "target_hardware": ["Made-up GPU"]}),
        ("sol-execbench", {"languages": ["pytorch"], "target_hardware": ["LOCAL"]}),
    ],
)
def test_a_definition_is_answered_with_a_solution(tmp_path, format, spec):
    assert export(benchmark_run(format), bytes, tmp_path).files == ("solution.json",)
    solution = json.loads((tmp_path / "solution.json").read_text())
    assert solution["definition"] == "sum_h8"
    assert solution["spec"] == spec | {
        "entry_point": "kernel.py::solve",
        "destination_passing_style": False,
    }
    solve = load(solution["sources"][0]["content"]).solve
    assert list(inspect.signature(solve).parameters) == ["x", "residual"]
    assert solve(torch.ones(1), torch.ones(1)) == 2


def test_a_gpu_mode_problem_is_answered_with_a_submission(tmp_path):
    task = TASK.replace("self, x, residual", "self, data").replace(
        "return solve(x, residual)", "return solve(*data)"
    )
    export(benchmark_run("gpu-mode", task), bytes, tmp_path)
    assert load((tmp_path / "submission.py").read_text()).custom_kernel((2, 3)) == 5


def test_an_edited_file_is_replaced_only_when_asked(tmp_path):
    ledger = finished()
    export(ledger, bytes, tmp_path)
    export(ledger, bytes, tmp_path)
    (tmp_path / "README.md").write_text("Mine.")
    with pytest.raises(InputError, match=r"README\.md exists.*--force"):
        export(ledger, bytes, tmp_path)
    assert (tmp_path / "README.md").read_text() == "Mine."
    export(ledger, bytes, tmp_path, overwrite=True)
    assert "from scaled_sum_kernel import Module" in (tmp_path / "README.md").read_text()


def test_a_folder_that_cannot_be_looked_into_is_named(tmp_path):
    with pytest.raises(InputError, match="cannot be written"):
        export(finished(), bytes, tmp_path / ("long" * 100))


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ("19_ReLU", "relu_kernel"),
        ("residual add, then RMSNorm", "residual_add_rmsnorm_kernel"),
        ("42", "fast_kernel"),
    ],
)
def test_the_default_name_can_be_imported(run, expected):
    assert default_name(run) == expected


def test_what_cannot_be_exported_is_refused(tmp_path):
    with pytest.raises(InputError, match="delivered no kernel: it is running"):
        export(searched(), bytes, tmp_path)
    with pytest.raises(InputError, match="came from no benchmark"):
        export(finished(), bytes, tmp_path, form="solution")


def test_the_command_names_an_unknown_run(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["export", "no-such-run"])
    assert stop.value.code == 2 and "no-such-run" in capsys.readouterr().err
