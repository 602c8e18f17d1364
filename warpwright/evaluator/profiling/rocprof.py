"""rocprofv3: the counters to collect, and the digest of its CSVs."""

import csv
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from warpwright.analysis.devices import Device
from warpwright.contract.record import Record
from warpwright.evaluator.profiling.limiter import Metric

# The hardware reads only so many counters at once: each line is one run of the program.
PASSES = (
    "FETCH_SIZE",
    "WRITE_SIZE",
    "VALUBusy MfmaUtil OccupancyPercent",
    "TCC_HIT_sum TCC_MISS_sum SQ_WAIT_ANY SQ_WAVE_CYCLES SQ_LDS_BANK_CONFLICT SQ_BUSY_CU_CYCLES",
)
_AS_THEY_ARE: dict[Metric, tuple[str, ...]] = {
    "compute_pct": ("valubusy",),
    "tensor_pct": ("mfmautil",),
    "occupancy_pct": ("occupancypercent",),
    "spill_bytes": ("scratch_size", "private_segment_size"),
    "shared_bytes": ("lds_block_size", "group_segment_size"),
}
_SIMDS = 4

Row = dict[str, str]


class KernelTime(Record):
    kernel: str
    launches: int
    total_us: float
    share_pct: float


def read_rows(text: str) -> list[Row]:
    """A CSV's rows by lower-case column, since the columns differ by version. Cut rows are left."""
    lines = list(_cells(text.removeprefix("\ufeff")))
    header = [name.strip().lower() for name in lines[0]] if lines else []
    rows = (dict(zip(header, line, strict=True)) for line in lines[1:] if len(line) == len(header))
    named = (row for row in rows if row.get("kernel_name"))
    return [row | {"kernel_name": row["kernel_name"].removesuffix(".kd")} for row in named]


def rank(trace: Iterable[Row]) -> list[KernelTime]:
    """The kernels of a trace, the one that takes the most time in all first."""
    times = defaultdict(list)
    for row in trace:
        start, end = (row.get(f"{edge}_timestamp", "") for edge in ("start", "end"))
        # As whole numbers: a float drops the last digits of a timestamp.
        with suppress(ValueError, OverflowError):
            if int(end) > int(start):
                times[row["kernel_name"]].append((int(end) - int(start)) / 1000)
    everything = sum(map(sum, times.values()))
    ranked = (
        KernelTime(
            kernel=k, launches=len(us), total_us=sum(us), share_pct=100 * sum(us) / everything
        )
        for k, us in times.items()
    )
    return sorted(ranked, key=lambda time: -time.total_us)


def slowest(
    trace: list[Row], counters: list[Row], device: Device
) -> tuple[str, dict[str, float]] | None:
    """The kernel that takes the most time in all, with the metrics of its mean launch."""
    ranked = rank(trace) or rank(counters)
    if not ranked:
        return None
    top = ranked[0]
    facts = _means(row for row in (*trace, *counters) if row["kernel_name"] == top.kernel)
    duration = top.total_us / top.launches
    metrics: dict[Metric, float] = {"duration_us": duration, "time_share_pct": top.share_pct}
    metrics |= {
        metric: facts[n] for metric, names in _AS_THEY_ARE.items() for n in names if n in facts
    }
    metrics |= _traffic(facts, duration, device) | _shape(facts, device)
    return top.kernel, {name: value for name, value in metrics.items() if math.isfinite(value)}


def _means(rows: Iterable[Row]) -> dict[str, float]:
    """Every column that holds numbers, and every counter, averaged over the launches."""
    values = defaultdict(list)
    for row in rows:
        counter = {row.get("counter_name", "").lower(): row.get("counter_value", "")}
        for name, text in (row | counter).items():
            with suppress(ValueError):
                if 0 <= float(text) < 2**64:
                    values[name].append(float(text))
    return {name: statistics.fmean(numbers) for name, numbers in values.items()}


def _traffic(facts: Mapping[str, float], duration_us: float, device: Device) -> dict[Metric, float]:
    metrics: dict[Metric, float] = {}
    if {"fetch_size", "write_size"} <= facts.keys():
        moved = 1024 * (facts["fetch_size"] + facts["write_size"])
        peak = device.peaks.bytes_per_second * duration_us * 1e-6
        metrics |= {"dram_bytes": moved, "dram_pct": 100 * moved / peak}
    shares: dict[Metric, tuple[str, tuple[str, ...]]] = {
        "l2_hit_pct": ("tcc_hit_sum", ("tcc_hit_sum", "tcc_miss_sum")),
        "stall_memory_pct": ("sq_wait_any", ("sq_wave_cycles",)),  # barriers count here too
        "bank_conflict_pct": ("sq_lds_bank_conflict", ("sq_busy_cu_cycles",)),
    }
    for metric, (part, whole) in shares.items():
        if {part, *whole} <= facts.keys() and (total := sum(facts[name] for name in whole)):
            metrics[metric] = 100 * facts[part] / total
    return metrics


def _shape(facts: Mapping[str, float], device: Device) -> dict[Metric, float]:
    metrics: dict[Metric, float] = {}
    # rocprofv3 gives a grid in threads, not in blocks.
    grid, block = (
        facts.get(name) or math.prod(facts.get(f"{name}_{axis}", 0) for axis in "xyz")
        for name in ("grid_size", "workgroup_size")
    )
    if grid and block:
        metrics["blocks_per_multiprocessor"] = grid / block / device.multiprocessors
    if registers := facts.get("vgpr_count", 0) + facts.get("accum_vgpr_count", 0):
        waves = [device.max_waves_per_multiprocessor]
        waves.append(_SIMDS * int(device.registers_per_thread // max(registers, 1)))
        if block and (lds := facts.get("lds_block_size", 0)) >= 1:
            blocks = int(device.shared_bytes_per_multiprocessor // lds)
            waves.append(blocks * math.ceil(block / device.wave_size))
        metrics |= {"registers": registers, "occupancy_limit_pct": 100 * min(waves) / waves[0]}
    return metrics


def _cells(text: str) -> Iterator[list[str]]:
    for line in filter(None, text.splitlines()):
        with suppress(csv.Error):
            yield next(csv.reader([line], strict=True))
