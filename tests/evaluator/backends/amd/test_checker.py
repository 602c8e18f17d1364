import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpwright.analysis.devices import find_device
from warpwright.evaluator.backends.amdgcn.checker import Checker
from warpwright.evaluator.backends.amdgcn.interface import Call
from warpwright.hip import AmdgcnKernel, HipCompileError, HipKernel

ADD1 = Path(__file__).resolve().parents[5] / "shared" / "amd" / "add1.s"


@pytest.fixture(scope="module")
def check(objdump):
    def findings(source, name, signature, threads=64, shared=0, target="gfx950", kind=AmdgcnKernel):
        kernel = kind(source, name, signature)
        checker = Checker(kernel.compile(target, {}), name, find_device(target), objdump, source)
        call = Call(layout=kernel.layout.format, threads=threads, shared_bytes=shared)
        return checker.findings(call)

    return findings


def mutate(source, old, new):
    mutant, count = re.subn(old, new, source, flags=re.DOTALL)
    assert count
    return mutant


def test_the_reference_kernel_passes(check):
    if not ADD1.exists():
        pytest.skip("add1.s is not beside this checkout")
    assert check(ADD1.read_text(), "add1", "ptr ptr u32") == []


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("axpy", "gfx942"),
        ("row_sum", "gfx942"),
        *((n, "gfx950") for n in ("axpy", "row_sum", "matmul")),
    ],
)
def test_a_seed_passes_with_the_signature_that_it_documents(check, seeds, name, target):
    signature = re.search(rf'"{name}", "(.*)"', seeds[name])[1]
    assert check(seeds[name], name, signature, target=target) == []


@pytest.mark.parametrize(
    ("old", "new", "fault", "says"),
    [
        (r"\bv4, v3, v1", "v8, v3, v1", "registers", "v8"),
        ("next_free_vgpr 8", "next_free_vgpr 7", "registers", "next_free_vgpr"),
        ("accum_offset 8", "accum_offset 4", "registers", "accum_offset"),
        ("vgpr_count: 8", "vgpr_count: 4", "registers", "vgpr_count"),
        (r"\bs8\b", "s12", "registers", "next_free_sgpr"),
        ("s_barrier", "v_accvgpr_write_b32 a0, 0", "registers", "a0"),
        (r"s_waitcnt vmcnt\(0\)", "", "missing-wait", "vmcnt(0)"),
        (r"vmcnt\(0\)", "vmcnt(1)", "missing-wait", "v4"),
        (r"vmcnt\(0\)", "lgkmcnt(0)", "missing-wait", "global_load_dword"),
        (r"lgkmcnt\(0\)\n  s_mul", "lgkmcnt(1)\n  s_mul", "missing-wait", "s_load"),
        (r"lgkmcnt\(0\)\n  v_add_f32 v4", "vmcnt(0)\n  v_add_f32 v4", "missing-wait", "ds_read"),
        ("s_endpgm", "s_nop 0", "no-endpgm", "runs past"),
        (r"\.Ldone:\n  s_endpgm", "s_endpgm\n.Ldone:", "no-endpgm", "runs past"),
        ("s_endpgm", "s_branch .Ldone", "no-endpgm", "No path"),
        ("offset: 8,", "offset: 0,", "arguments", "overlap"),
        ("offset: 16, .size: 4", "offset: 17, .size: 2", "arguments", "multiple of its size"),
        ("offset: 8, .size: 8", "offset: 8, .size: 4", "arguments", "must have .size 8"),
        ("(kernarg_size|kernarg_segment_size:) 20", r"\1 16", "arguments", "lies beyond"),
        ("kernarg_size 20", "kernarg_size 16", "arguments", "Make them equal"),
        ("segment_ptr 1", "segment_ptr 0", "arguments", "Nothing points"),
        (r"s\[0:1\], 16", "s[0:1], 20", "arguments", "no argument is declared"),
        (r"row_sum\.kd", "other.kd", "wrong-symbol", "must be row_sum.kd"),
        ("name: row_sum", "name: other", "wrong-symbol", "names other"),
        (r"\.globl row_sum", "", "wrong-symbol", "not exported"),
        (r"\.p2align 8", "s_nop 0", "wrong-symbol", "p2align 8"),
        ("(fixed_size:?) 16", r"\1 163844", "too-much-lds", "163840"),
        ("fixed_size: 16", "fixed_size: 32", "too-much-lds", "metadata says 32"),
        ("(fixed_size:?) 16", r"\1 0", "too-much-lds", "has none"),
        ("wavefront_size: 64", "wavefront_size: 32", "wave-size", "64 lanes"),
        (r"\.amdgpu_metadata.*", "", "no-metadata", ".amdgpu_metadata"),
    ],
)
def test_each_fault_is_caught_in_a_mutant(check, seeds, old, new, fault, says):
    found = check(mutate(seeds["row_sum"], old, new), "row_sum", "ptr ptr u32")
    assert any(finding.fault == fault and says in finding.message for finding in found), found


@pytest.mark.parametrize(
    ("launch", "fault", "says"),
    [
        ({"signature": "ptr ptr"}, "launcher", "declares 3 arguments"),
        ({"signature": "ptr ptr i64"}, "launcher", "number at bytes 16..23"),
        ({"signature": "ptr u64 u32"}, "launcher", "Argument 1"),
        ({"threads": 512}, "launcher", "allows 256"),
        ({"shared": 65536, "target": "gfx942"}, "too-much-lds", "65552 bytes"),
    ],
)
def test_a_launcher_that_disagrees_is_caught(check, seeds, launch, fault, says):
    (found,) = check(seeds["row_sum"], "row_sum", **{"signature": "ptr ptr u32"} | launch)
    assert found.fault == fault
    assert says in found.message


@pytest.mark.parametrize(("size", "faults"), [(24, []), (32, ["launcher"])])
def test_a_segment_may_pass_the_launchers_bytes_by_padding_alone(check, seeds, size, faults):
    source = (
        seeds["row_sum"].replace("size 20", f"size {size}").replace("size: 20", f"size: {size}")
    )
    assert [found.fault for found in check(source, "row_sum", "ptr ptr u32")] == faults


LOAD = "global_load_dword v{}, v0, s[4:5]".format
USE = "v_mov_b32 v0, v1"


@pytest.mark.parametrize(
    ("body", "wait"),
    [
        ([LOAD(1), LOAD(2), "s_waitcnt vmcnt(1)", USE], None),
        ([LOAD(1), "global_store_dword v0, v0, s[4:5]", "s_waitcnt vmcnt(1)", USE], None),
        ([LOAD(1), LOAD(1), "s_waitcnt vmcnt(0)", USE], None),
        (["global_atomic_add v1, v0, s[4:5]", "global_load_lds_dword v1, s[4:5]", USE], None),
        ([LOAD(1), LOAD(2), "s_waitcnt vmcnt(2)", USE], "vmcnt(1)"),
        ([LOAD(1), "v_mov_b32 v1, 0"], "vmcnt(0)"),
        ([LOAD(1), "global_load_dword v1, v1, s[4:5]"], "vmcnt(0)"),
        ([LOAD(1), "s_cbranch_scc0 over", LOAD(2), "over: s_waitcnt vmcnt(1)", USE], "vmcnt(0)"),
        (["again:", USE, LOAD(1), "s_cbranch_scc0 again"], "vmcnt(0)"),
        (["global_atomic_add v1, v0, v2, s[4:5] sc0", USE], "vmcnt(0)"),
        (["ds_swizzle_b32 v1, v0", "s_memtime s[6:7]", "s_waitcnt lgkmcnt(1)", USE], "lgkmcnt(0)"),
        (["flat_load_dword v1, v[2:3]", "s_waitcnt vmcnt(0)", USE], "vmcnt(0) lgkmcnt(0)"),
    ],
)
def test_waits_are_counted_along_every_path(check, seeds, body, wait):
    source = mutate(seeds["row_sum"], r"(?<=\nrow_sum:\n).*(?=\n  s_endpgm)", "\n".join(body))
    found = check(source, "row_sum", "ptr ptr u32")
    assert [re.search("Put `s_waitcnt (.*)`", f.message)[1] for f in found] == [wait] * bool(wait)


def test_a_finding_points_at_the_line_of_the_source(check, seeds):
    source = mutate(seeds["row_sum"], r"s_waitcnt vmcnt\(0\)", "")
    (found,) = check(source, "row_sum", "ptr ptr u32")
    assert source.splitlines()[found.line - 1].strip() == "v_add_f32 v1, v1, v4"


def test_compiled_hip_passes_and_a_mangled_name_is_explained(check):
    source = """
    __device__ __noinline__ float squash(float v) { return tanhf(v) + erff(v); }
    extern "C" __global__ void mix(const __bf16* x, float* out, int n) {
        __shared__ float tile[256];
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
            tile[threadIdx.x] += squash(x[i]);
        __syncthreads();
        atomicAdd(out, __shfl_xor(tile[255 - threadIdx.x], 32));
    }
    __global__ void plain(float* out) { *out = 1; }
    """
    assert check(source, "mix", "ptr ptr i32", kind=HipKernel) == []
    (found,) = check(source, "plain", "ptr", kind=HipKernel)
    assert 'extern "C"' in found.message


@settings(max_examples=15)
@given(data=st.data())
def test_a_damaged_kernel_gets_findings_or_the_assemblers_words(check, seeds, data):
    lines = seeds["row_sum"].splitlines()
    junk = [".long 0xffffffff", ".byte 1", "s_branch 999", "s_setpc_b64 s[0:1]", ".data", ""]
    lines[data.draw(st.integers(4, len(lines) - 1))] = data.draw(st.sampled_from(junk + lines))
    with suppress(HipCompileError):
        assert all(str(found) for found in check("\n".join(lines), "row_sum", "ptr ptr u32"))
