import copy

import pytest
import torch
from torch import nn

from tests.evaluator.whole_model.models import Norm, Stack, subject_of
from warpwright.contract.contract import Reference
from warpwright.contract.errors import InputError, TaskError
from warpwright.contract.shapes import Cell
from warpwright.evaluator.task import Task
from warpwright.evaluator.whole_model import ranking
from warpwright.evaluator.whole_model.ranking import rank
from warpwright.evaluator.whole_model.records import Wanted
from warpwright.evaluator.whole_model.survey import survey


def ranked(model, *args, top=4, only=()):
    found = rank(subject_of(model, *args), "sm_90", "none", Wanted(top=top, only=only))
    return found, {prospect.name: prospect for prospect in found.prospects}


def loaded(prospect, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for name, content in prospect.task.attachments.items():
        (folder / name).write_bytes(content)
    return Task(Reference(source=prospect.task.source), Cell())


def test_modules_are_ranked_by_what_they_could_save_beyond_their_parts():
    whole, found = ranked(Stack(), torch.randn(4, 32), top=1)
    assert not whole.measured
    assert [(p.name, p.calls) for p in whole.prospects] == [("Norm", 4), ("Mixer", 3)]
    assert found["Norm"].paths == ("layers.0.norm", "layers.1.norm", "layers.2.norm", "norm")
    # Launches of 4 us: a norm could save five of its six, and a mixer the four around its norm.
    assert (found["Norm"].saving_us, found["Mixer"].saving_us) == (4 * 20, 3 * 16)
    assert found["Norm"].task and "top 1" in found["Mixer"].passed_over


def test_a_class_that_is_asked_for_is_credited_with_its_parts():
    _, found = ranked(Stack(), torch.randn(4, 32), only=["Mixer"])
    assert list(found) == ["Mixer"] and found["Mixer"].saving_us == 3 * (16 + 20)
    with pytest.raises(InputError, match="It calls Norm, Mixer, Stack"):
        ranked(Stack(), torch.randn(4, 32), only=["Nrom"])


def test_a_lone_matmul_is_not_worth_a_search():
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(2)), Norm())
    assert list(ranked(model, torch.randn(4, 32))[1]) == ["Norm"]


def test_modules_of_one_class_are_told_apart_by_what_they_compute():
    model = nn.Sequential(Norm(), Norm(eps=0.1), Norm())
    groups = survey(subject_of(model, torch.randn(4, 32)))
    assert [list(group.members.values()) for group in groups] == [["0", "2"], ["1"], [""]]


def test_a_task_has_the_widest_inputs_and_a_sample_of_large_weights(tmp_path, monkeypatch):
    class Grow(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.rand(1024, 256) + 9)

        def forward(self, x):
            return (x * self.weight).abs().relu()

    _, found = ranked(nn.Sequential(Grow(), Grow(), Grow()), torch.rand(1024, 256) + 1)
    task = loaded(found["Grow"], tmp_path, monkeypatch)
    (x,), weight = task.inputs(), task.model().weight
    assert x.shape == weight.shape == (1024, 256)
    assert x.min() >= 81 and 9 <= weight.min() < weight.max() <= 10
    assert sum(map(len, found["Grow"].task.attachments.values())) < weight.nbytes


class Remembering(Norm):
    def forward(self, x):
        self.last = super().forward(x)
        return self.last


class Branching(Norm):
    def forward(self, x):
        return super().forward(x) if x.square().sum() > 0 else x


@pytest.mark.parametrize(
    ("model", "name", "words"),
    [
        (Stack(cache=ValueError()), "Mixer", "passed a ValueError"),
        (nn.Sequential(Remembering(), Remembering()), "Remembering", "sets Remembering.last"),
        (nn.Sequential(Branching(), Branching()), "Branching", "could not be exported"),
    ],
)
def test_a_module_that_no_kernel_could_replace_says_why(model, name, words):
    prospect = ranked(model, torch.randn(4, 32))[1][name]
    assert prospect.task is None and words in prospect.passed_over


def test_the_model_its_inputs_and_the_random_state_are_left_alone():
    model = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(32), Norm())
    x = torch.randn(4, 32)
    before = copy.deepcopy((model.state_dict(), x, torch.get_rng_state()))
    ranked(model, x)
    torch.testing.assert_close((model.state_dict(), x, torch.get_rng_state()), before)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@pytest.mark.parametrize(
    ("model", "argument", "error", "words"),
    [
        (nn.Dropout(), torch.randn(4), TaskError, "eval"),
        (Norm(), torch.randn(4, 5), TaskError, "failed on the example"),
        (nn.Identity(), torch.randn(4), TaskError, "computes nothing"),
        (Norm(), torch.empty(4, 32, device="meta"), InputError, "no values"),
        (Norm(), (torch.randn(4), object()), InputError, "cannot be repeated"),
    ],
)
def test_a_model_that_cannot_serve_is_refused(model, argument, error, words):
    with pytest.raises(error, match=words):
        ranked(model, argument)


def test_the_same_model_gives_the_same_tasks_so_that_its_runs_can_be_resumed():
    model, x = Stack(), torch.randn(4, 32)
    first, *others = (ranked(model, x)[0] for _ in range(3))
    assert others == [first] * 2


@pytest.mark.parametrize(("busy_us", "norm_us"), [(99, 99), (10, 100)])
def test_a_part_is_timed_by_the_wall_only_if_the_host_holds_the_model_back(
    busy_us, norm_us, monkeypatch
):
    monkeypatch.setattr(ranking.clock, "busy_us", lambda call: call() is not None and busy_us)
    monkeypatch.setattr(ranking, "_wall_us", lambda call: call() is not None and 100)
    groups = survey(subject_of(nn.Sequential(Norm(), nn.Linear(32, 32)), torch.randn(4, 32)))
    assert list(map(ranking._times_us(groups).get, groups)) == [norm_us, busy_us, 100]
