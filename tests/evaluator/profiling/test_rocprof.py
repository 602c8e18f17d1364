import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpwright.analysis.devices import find_device
from warpwright.evaluator.profiling.limiter import name_limiter
from warpwright.evaluator.profiling.rocprof import PASSES, rank, read_rows, slowest

SAMPLES = Path(__file__).resolve().parents[4] / "shared" / "amd" / "rocprofv3"
MI300X = find_device("gfx942")
KERNEL = "scale(float*, int)"
# Made up, in the columns of recent versions: two launches of 100 µs and one of 50 µs.
TRACE = f"""\
KIND,Agent_Id,kernel_name,Start_Timestamp,End_Timestamp,LDS_Block_Size,Scratch_Size,VGPR_Count,\
Accum_VGPR_Count,Grid_Size,Workgroup_Size
KERNEL_DISPATCH,Agent 7,fill,88193302000000001,88193302000050001,0,0,8,0,256,256
KERNEL_DISPATCH,Agent 7,"{KERNEL}",1000,101000,16384,0,56,8,778240,256
KERNEL_DISPATCH,Agent 7,"{KERNEL}",200000,300000,16384,0,56,8,778240,256
"""


def counters(**values):
    rows = [f'"{KERNEL}",{name},{value}' for name, value in values.items()]
    return "\n".join(["Kernel_Name,Counter_Name,Counter_Value", "fill,MfmaUtil,99", *rows])


def digest(trace, counted):
    return slowest(read_rows(trace), read_rows(counted), MI300X)


def test_amds_samples_are_ranked_and_digested():
    if not SAMPLES.exists():
        pytest.skip("rocprofv3's samples are not beside this checkout")
    trace = (SAMPLES / "kernel_trace.csv").read_text()
    ranked = [(t.kernel.split("(")[0], t.launches, t.total_us) for t in rank(read_rows(trace))]
    assert ranked == [
        ("void addition_kernel<float>", 4, pytest.approx(413.506)),
        ("subtract_kernel", 2, pytest.approx(242.384)),
        ("multiply_kernel", 1, pytest.approx(139.563)),
    ]
    _, metrics = digest(trace, (SAMPLES / "counter_collection.csv").read_text())
    assert metrics["blocks_per_multiprocessor"] == pytest.approx(16384 / 304)
    assert metrics["registers"] == 8
    assert name_limiter(metrics)[0] == "unknown"  # SQ_WAVES alone names nothing


def test_counters_become_the_shared_metrics():
    counted = counters(FETCH_SIZE="2.5e+05", WRITE_SIZE=200000, TCC_HIT_sum=1, TCC_MISS_sum=3)
    assert digest("\ufeff" + TRACE.replace("\n", "\r\n"), counted) == (
        KERNEL,
        {
            "duration_us": 100,
            "time_share_pct": 80,
            "dram_bytes": 460_800_000,
            "dram_pct": pytest.approx(100 * 4.608 / 5.3),
            "l2_hit_pct": 25,
            "blocks_per_multiprocessor": 10,
            "registers": 64,
            "shared_bytes": 16384,
            "spill_bytes": 0,
            "occupancy_limit_pct": 50,
        },
    )


@pytest.mark.parametrize(
    ("values", "limiter"),
    [
        ({"FETCH_SIZE": 250000, "WRITE_SIZE": 200000}, "memory-bandwidth"),
        ({"FETCH_SIZE": 450000}, "unknown"),
        ({"MfmaUtil": 80}, "tensor-cores"),
        ({"VALUBusy": 90}, "compute"),
        ({"SQ_LDS_BANK_CONFLICT": 6, "SQ_BUSY_CU_CYCLES": 10}, "bank-conflicts"),
        ({"SQ_WAIT_ANY": 8, "SQ_WAVE_CYCLES": 10}, "memory-latency"),
        ({"OccupancyPercent": 10}, "occupancy"),
    ],
)
def test_the_counters_that_are_collected_name_a_limiter(values, limiter):
    assert set(values) <= set(" ".join(PASSES).split())
    assert name_limiter(digest(TRACE, counters(**values))[1])[0] == limiter


@settings(max_examples=150)
@given(
    start=st.integers(0, len(TRACE)),
    cut=st.integers(0, 12),
    noise=st.sampled_from(["", '"', ",", "\n", "\0", "nan", "-", "e999", "e-320", "9" * 400]),
)
def test_a_damaged_trace_gives_finite_metrics_or_nothing(start, cut, noise):
    found = digest(TRACE[:start] + noise + TRACE[start + cut :], counters(WRITE_SIZE=noise))
    assert found is None or all(math.isfinite(v) and v >= 0 for v in found[1].values())
