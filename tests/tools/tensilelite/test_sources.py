from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from warpwright.contract.errors import InputError
from warpwright.tools.tensilelite.bench_log import read_bench_log
from warpwright.tools.tensilelite.logic import read_logic
from warpwright.tools.tensilelite.solution import Size
from warpwright.tools.tensilelite.sources import find_solution
from warpwright.tools.tensilelite.widening import GROUPS, widen

WITH_FIXTURES = settings(
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def logged(name, us, m=512, extra=""):
    return (
        f"[0]:transA,transB,batch_count,m,n,k,lda,ldb,ldc,ldd,bias_type,us{extra and ',splitK'}\n"
        f"    T,N,1,{m},768,4096,4160,4096,{m},{m},bf16_r,{us}{extra}\n"
        f"    --Solution index: 7\n    --Solution name:  {name}\n    --kernel name:    Cijk_x\n"
    )


def test_an_entry_fixes_what_its_name_does_not(anchor):
    assert anchor.params["PrefetchGlobalRead"] == 2
    assert "LdsNumBytes" not in anchor.params
    assert anchor.unfixed == ()
    assert anchor.matrix_instruction == (16, 16, 16, 1, 1, 4, 6, 2, 2)
    assert (anchor.problem["DataType"], anchor.problem["ComputeDataType"]) == ("B", "S")
    assert [load.size for load in anchor.workloads] == [Size(m=512, n=768, k=4096)]


def test_a_size_chooses_the_solution_that_the_file_gives_for_it(logic_file):
    assert find_solution(str(logic_file), size=Size.parse("64,32,16,2")).params["DepthU"] == 128
    for asked in ({}, {"index": 9}, {"size": Size.parse("1,1,1")}):
        with pytest.raises(InputError, match="holds 2 solutions"):
            find_solution(str(logic_file), **asked)


@pytest.mark.parametrize("wrap", [lambda e: e, lambda e: [e], lambda e: [[e]]])
def test_an_entry_may_be_cut_out_of_its_file(entry, wrap):
    assert read_logic(yaml.dump(wrap(entry))).params["MacroTile1"] == 192


def test_a_hand_written_entry_is_refused(entry):
    with pytest.raises(InputError, match="hand-written"):
        read_logic(yaml.dump(entry | {"CustomKernelName": "my_gemm"}))


def test_a_log_gives_its_fastest_solution_and_the_call(short_name, tmp_path):
    faster = short_name.replace("WGM8", "WGM4")
    log = logged(short_name, 20.5) + logged("Custom_Cijk", 30) + logged(faster, 9.5, extra=",3")
    path = tmp_path / "bench.out"
    path.write_bytes(log.replace("\n", "\r\n").encode("utf-8-sig"))
    found = find_solution(str(path))
    assert (found.params["WorkGroupMapping"], found.params["GlobalSplitU"]) == (4, 3)
    (load,) = found.workloads
    assert (load.leading_dimensions, load.bias_type) == ((512, 512, 4160, 4096), "B")


def test_a_log_of_several_problems_needs_a_size(short_name):
    log = logged(short_name, 1) + logged(short_name.replace("WGM8", "WGM2"), 2, m=64)
    with pytest.raises(InputError, match="--size: 512,768,4096 or 64,768,4096"):
        read_bench_log(log)
    assert read_bench_log(log, size=Size.parse("64,768,4096")).params["WorkGroupMapping"] == 2


def test_a_command_line_gives_the_size(short_name):
    found = read_bench_log(f"hipblaslt-bench -m 8 -n 16 -k 32 --batch_count 3\n{short_name}\n")
    assert str(found.workloads[0].size) == "8,16,32,3"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("hipblaslt-bench -m 8 -n 8 -k 8\n", "--print_kernel_info"),
        ("MacroTile0: [1\n", "not valid YAML"),
        ("MacroTile0: " + "[" * 500, "nests too deeply"),
        ("MacroTile0: 1\n", "not laid out as a logic file"),
        (logged("Cijk_x", 1, m=-4), "not a positive number"),
        ("", "is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, says):
    (tmp_path / "input").write_text(text)
    with pytest.raises(InputError, match=says):
        find_solution(str(tmp_path / "input"))


@pytest.mark.parametrize("text", ["", "1,2", "1,2,3,4,5", "0,1,1", "a,b,c"])
def test_a_bad_size_is_refused(text):
    with pytest.raises(InputError, match="M,N,K"):
        Size.parse(text)


@WITH_FIXTURES
@given(data=st.data())
def test_a_damaged_entry_is_widened_or_refused(entry, data):
    junk = st.none() | st.integers(-2, 40) | st.floats() | st.text("Ba_", max_size=3)
    key = data.draw(st.sampled_from(sorted(entry)))
    damaged = entry | {key: data.draw(junk | st.lists(junk, max_size=5))}
    with suppress(InputError):
        solution = read_logic(yaml.dump(damaged))
        assert all(widen(solution, group) for group in GROUPS)


@WITH_FIXTURES
@given(start=st.integers(0, 330), cut=st.integers(0, 30), noise=st.text(",\n-0n ", max_size=4))
def test_a_damaged_log_is_read_or_refused(short_name, start, cut, noise):
    log = logged(short_name, 3.5)
    with suppress(InputError):
        assert read_bench_log(log[:start] + noise + log[start + cut :]).name.startswith("Cijk")
