import pytest

from warpwright.agents.vocabulary import read_options, understand
from warpwright.contract.contract import Constraints, Tolerance
from warpwright.contract.errors import RequestError
from warpwright.contract.request import Budget, Understanding
from warpwright.contract.shapes import SizeRange

OPTIONS = {
    "minimise latency": {"objective": "latency"},
    "for throughput": {"objective": "throughput"},
    "energy-efficient": {"objective": "energy"},
    "use less memory": {"objective": "memory"},
    "within 5 minutes": {"budget": Budget(max_seconds=300)},
    "stop after 90s": {"budget": Budget(max_seconds=90)},
    "spend half an hour": {"budget": Budget(max_seconds=1800)},
    "at most 10 trials and $2.50": {"budget": Budget(max_trials=10, max_cost=2.5)},
    "a budget of 50k tokens": {"budget": Budget(max_tokens=50_000)},
    "1.5x faster than torch.compile": {"budget": Budget(target_speedup=1.5)},
    "no atomics, deterministic": {"constraints": Constraints(no_atomics=True, deterministic=True)},
    "without cuBLAS": {"constraints": Constraints(libraries="none")},
    "under 2 GB of memory": {"constraints": Constraints(max_memory_bytes=2**31)},
    "non-contiguous inputs": {"constraints": Constraints(strided_inputs=True)},
    "rtol 1e-2, allow TF32": {"tolerance": Tolerance(rtol=1e-2, tf32=True)},
    "no TF32": {"tolerance": Tolerance(tf32="none")},
    "in CUDA on an A100": {"language": "cuda", "target": "sm_80"},
    "HIP for MI300X": {"language": "hip", "target": "gfx942"},
    "target sm_100": {"target": "sm_100"},
    "forward and backward": {"backward": True},
    "no backward pass": {},
}


@pytest.mark.parametrize("words", OPTIONS)
def test_an_option_reads_the_same_alone_and_in_a_request(words):
    assert read_options(words) == Understanding(**OPTIONS[words])
    plain = understand("softmax, 64 tokens")
    assert understand(f"softmax, 64 tokens, {words}") == plain.model_copy(update=OPTIONS[words])


@pytest.mark.parametrize(
    ("words", "named"),
    [("on an H100 and an A100", "several targets"), ("at most 0 trials", "max trials")],
)
def test_options_that_cannot_hold_are_refused(words, named):
    with pytest.raises(RequestError, match=named):
        read_options(words)


def test_sizes_are_tied_to_the_constants_that_they_name():
    constants = {"num_tokens": 8, "hidden": 4096, "top_k": 2, "eps": 1e-6}
    read = read_options("hidden size 4096, 64 to 1024 bf16 tokens, top k 4", constants)
    assert [cell.label for cell in read.cells] == [
        f"num_tokens={n},top_k=4" for n in (1024, 256, 64)
    ]
    assert read.ranges == (SizeRange(name="num_tokens", low=64, high=1024),)
    assert [cell.label for cell in read_options("M=N=32", {"M": 1, "N": 2}).cells] == ["M=32,N=32"]


def test_words_that_set_nothing_are_handed_back_and_said():
    read = read_options("Try splitting the reduction, 8 heads, in fp16, no atomics", {"batch": 1})
    assert read.unread == ("try splitting the reduction", "8 heads", "fp16")
    assert read.constraints.no_atomics and not read.cells and read.reference is None
    assert "'8 heads'" in read.assumptions[0]


def test_advice_about_memory_is_no_objective():
    assert read_options("reduce memory traffic; aim for memory coalescing").objective is None
