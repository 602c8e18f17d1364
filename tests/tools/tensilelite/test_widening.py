import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from warpwright.contract.errors import InputError
from warpwright.tools.tensilelite.config import pin, pinned_space, write_config
from warpwright.tools.tensilelite.solution import Size
from warpwright.tools.tensilelite.sources import find_solution
from warpwright.tools.tensilelite.widening import GROUPS, widen, widened_space

SIZE = Size(m=4096, n=2048, k=8192)


def searched(config):
    """The candidates that TensileLite would take from a config."""
    search = yaml.load(config, yaml.CSafeLoader)["BenchmarkProblems"][0][1]
    forks = {name: values for fork in search["ForkParameters"] for name, values in fork.items()}
    (group,) = forks.pop("Groups", [[{}]])
    return [{name: value for name, (value,) in forks.items()} | line for line in group]


@st.composite
def names(draw):
    def token(letters, *values):
        return draw(st.sampled_from(["", *(f"_{letters}{value}" for value in values)]))

    side = draw(st.sampled_from([16, 32]))
    tile_m, tile_n = draw(st.integers(1, 20)), draw(st.integers(1, 20))
    waves_m, waves_n = draw(st.sampled_from([(1, 1), (2, 2), (4, 1), (1, 4), (2, 1)]))
    return (
        f"Cijk_Ailk_Bljk_{draw(st.sampled_from(['BBS_BH', 'F8HS_BH', 'S_MX_B', 'I8II_BH']))}"
        f"_MT{side * tile_m * waves_m}x{side * tile_n * waves_n}x{32 * draw(st.integers(1, 32))}"
        f"_MI{side}x{side}x1{token('CMS', '')}_SN{token('GRVWA', 1, 3, 16)}{token('GSU', 0, 1, 13)}"
        f"{token('GSUA', 'SB', 'MB')}{token('ISA', 942, 950)}{token('LBSPPA', 0, 768)}"
        f"{token('LPA', 0, 24)}_MIWT{tile_m}_{tile_n}{token('SU', 0, 4)}{token('SK', 0, 3)}"
        f"{token('VWA', 1, 3, 16)}{token('WGM', 'n8', 0, 304)}{token('WGMXCC', 'n1', 16)}"
    )


def assert_holds_its_anchor(solution, group):
    assert pinned_space(solution).anchor.items() <= widened_space(solution, group).anchor.items()
    anchors = searched(pin(solution))
    candidates = searched(write_config(solution, widen(solution, group)))
    assert candidates[0] == anchors[0]
    assert all(anchor in candidates for anchor in anchors)
    assert len(candidates) > len(anchors)


@settings(max_examples=60)
@given(name=names(), group=st.sampled_from(list(GROUPS)))
def test_every_widened_space_holds_its_anchor(name, group):
    assert_holds_its_anchor(find_solution(name, size=SIZE), group)


def test_the_published_solutions_stay_in_their_spaces(published):
    for number, row in enumerate(published):
        group = list(GROUPS)[number % len(GROUPS)]
        assert_holds_its_anchor(find_solution(row["name"], size=SIZE), group)


def test_a_pin_holds_inputs_only_and_states_the_problem(short_name):
    text = pin(find_solution(short_name, size=SIZE))
    assert searched(text) == [
        {
            "MatrixInstruction": [16, 16, 16, 1, 1, 4, 6, 2, 2],
            "DepthU": 64,
            "GlobalSplitU": 1,
            "LdsBlockSizePerPadA": -1,
            "StaggerU": 0,
            "StaggerUMapping": 0,
            "StaggerUStride": -1,
            "WorkGroup": [32, 8, 1],
            "WorkGroupMapping": 8,
        }
    ]
    problem, search = yaml.safe_load(text)["BenchmarkProblems"][0]
    assert (problem["TransposeB"], problem["Batched"], problem["Activation"]) == (False, True, True)
    assert search["BenchmarkFinalParameters"] == [
        {"ProblemSizes": [{"Exact": [4096, 2048, 1, 8192]}]},
        {"BiasTypeArgs": ["S"]},
        {"ActivationArgs": [[{"Enum": "none"}]]},
    ]
    assert "# No floor is claimed" in text


def test_a_pin_tries_each_k_and_joins_the_direct_loads():
    name = "Cijk_Alik_Bljk_HHS_BH_MT32x32x64_MI16x16x1_SN_DTLA0_DTLB1_ISA950_MIWT1_1_SS1"
    first, second = searched(pin(find_solution(name, size=SIZE)))
    assert (first["MatrixInstruction"][2], second["MatrixInstruction"][2]) == (32, 16)
    assert first["DirectToLds"] == 3
    assert first["SourceSwap"] is True


def test_a_pin_keeps_the_devices_of_its_logic_file(anchor):
    assert yaml.safe_load(pin(anchor))["LibraryLogic"]["DeviceNames"] == ["Device 74a1"]


def test_a_pin_needs_a_size(short_name):
    with pytest.raises(InputError, match="--size M,N,K"):
        pin(find_solution(short_name))


def test_tied_parameters_move_together(anchor):
    first, *tiles = widen(anchor, "tile")
    assert "VectorWidthA" not in first
    assert all(tile["VectorWidthA"] == -1 for tile in tiles)
    assert all(bool(p["StreamK"]) != bool(p["GlobalSplitU"]) for p in widen(anchor, "stream-k"))
