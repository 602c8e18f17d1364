import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpwright.tools.tensilelite.config import pinned_space
from warpwright.tools.tensilelite.names import decode_name
from warpwright.tools.tensilelite.problem import read_problem
from warpwright.tools.tensilelite.solution import SolutionError

HALF = "Cijk_Alik_Bljk_HHS_BH_"


def test_every_published_name_gives_the_values_of_its_entry(published):
    assert len(published) == 60
    for row in published:
        found = json.loads(decode_name(row["name"]).model_dump_json())
        assert found["params"] == row["params"]
        assert found["matrix_instruction"] == row["matrix_instruction"]
        assert found["arch"] == row["arch"]
        assert row["problem"].items() <= found["problem"].items()
        assert found["unknown_tokens"] == []


def test_a_missing_token_is_unknown_and_no_floor_is_claimed(short_name):
    found = decode_name(short_name)
    assert "PrefetchGlobalRead" in found.unfixed
    assert "PrefetchGlobalRead" not in found.params
    assert not set(found.unfixed) & found.params.keys()
    assert found.floor.startswith("No floor is claimed")
    assert "gfx942 is assumed" in found.notes[0]


@pytest.mark.parametrize(
    ("name", "arch", "depths"),
    [
        (HALF + "MT32x32x64_MI16x16x1_SN_MIWT1_1", "gfx942", [16]),
        (HALF + "MT32x32x64_MI16x16x1_SN_MIWT1_1", "gfx950", [32, 16]),
        (HALF + "MT32x32x16_MI16x16x1_SN_MIWT1_1", "gfx950", [16]),
        (HALF + "MT32x32x64_MI32x32x8x1_SN_MIWT1_1", "gfx950", [8]),
        (HALF + "SPA_MT32x32x64_MI16x16x1_SN_MIWT1_1", "gfx942", [32]),
        (HALF + "MT32x32x64_MI16x16x1_SN_MIWT1_1", "gfx1201", []),
        ("Cijk_Alik_Bljk_F8B8NBS_BH_MT32x32x64_MI32x32x1_SN_MIWT1_1", "gfx942", [16]),
        ("Cijk_Alik_Bljk_F4BS_MXAE8B32_BH_MT32x32x256_MI16x16x1_SN_MIWT1_1", "gfx950", [128]),
    ],
)
def test_k_follows_the_type_the_gpu_and_the_unroll(name, arch, depths):
    found = decode_name(name, arch)
    assert [instruction[2] for instruction in found.instructions] == depths
    assert ("MatrixInstK" in found.unfixed) == (len(depths) != 1)


def test_every_kind_of_value_is_read():
    tail = "1LDSB1_AF0EM8_CD1_2_GSUAMBSK_ISA90a_LWPM0p27_MXSFHPS_NTn1_TT4_8"
    found = decode_name(f"Cijk_Ailk_Bjlk_SB_MT64x128x8_SN_{tail}.kd")
    assert list(found.params.values())[3:] == [
        *(1, 8, (1, 2), "MultipleBufferSingleKernel", (9, 0, 10), 0.27, "HostPreSwizzle"),
        *(-1, (4, 8)),
    ]
    assert (found.arch, found.matrix_instruction) == ("gfx90a", None)


def test_an_older_name_gives_its_wave_tile_as_a_thread_tile():
    found = decode_name(HALF + "MT256x224x32_MI16x16x16x1_SN_1LDSB1_TT4_224_WG64_4_1_WGM8")
    assert found.matrix_instruction == (16, 16, 16, 1, 1, 4, 14, 4, 1)
    assert "ThreadTile" not in pinned_space(found).anchor


def test_tokens_that_mean_nothing_known_are_reported():
    found = decode_name(HALF + "Novel_SAV_MT32x32x64_MI16x16x1_SN_AFEM8_LSU2_MIWT1_1")
    assert found.unknown_tokens == ("Novel", "AFEM8", "LSU2")
    assert found.problem["UseScaleAlphaVec"] == 1


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        ("F8B8S_BH", {"DataType": "F8", "DestDataType": "B8"}),
        ("F8B8BS_BH", {"DataType": "F8B8", "DestDataType": "B"}),
        ("F8NH_HHS_BH", {"DataTypeA": "F8N", "DataTypeB": "H", "DataType": "H"}),
        ("D_B", {"DataType": "D", "UseBeta": True, "HighPrecisionAccumulate": False}),
        ("I8BH", {"DestDataType": "I8", "ComputeDataType": "I"}),
        ("BBS_STA_BH_Bias_B_HA_S", {"SwizzleTensorA": True, "BiasDataTypeList": ("B",)}),
        ("BBS_BH_Bias_SB_B_SAV", {"BiasDataTypeList": ("S", "B"), "BiasSrc": "B"}),
        ("BBS_BH_Bias_A_S", {"ActivationType": "all", "Gradient": None}),
        ("BBS_BH_Bias_A_SAV", {"BiasSrc": "A", "ActivationType": "none"}),
        ("HHS_BH_Bias_D_GradH_HA_S", {"BiasSrc": "D", "DataTypeE": "H", "Gradient": True}),
        ("HHS_BH_Bias_FDMN_AuxH_HAS_SAV", {"UseBias": 3, "UseScaleAlphaVec": 3, "UseE": True}),
    ],
)
def test_the_prefix_is_read_by_position(tail, expected):
    problem, unknown = read_problem(f"Cijk_Ailk_Bljk_{tail}")
    assert {key: problem.get(key) for key in expected} == expected
    assert unknown == ()


@pytest.mark.parametrize(
    ("name", "arch", "says"),
    [
        ("Custom_" + HALF + "MT256x256x64_MI16x16x1_SN_K1_MIWT4_16", None, "hand-written"),
        ("Custom2_" + HALF + "MT128x32x64_MI32x32x8x1_SN_MIWT1_1", None, "hand-written"),
        (HALF + "MT256x256x64_MI16x16xq3Zk-Tf_0Yb1c9WmE=", None, "hash"),
        ("ampere_sgemm_128x64_nn", None, "not a whole TensileLite solution name"),
        ("", None, "not a whole"),
        (HALF + "MT32x32x64_MI16x16x1_SN_GSU1", None, "cut short"),
        (HALF + "MT32x32x64_MI16x16x1_SN_MIWT1_1_WG32_8", None, "cut short"),
        (HALF + "MT32x32x64_MI16x16x1_SN_MIWT1_1_GSU1", None, "out of order"),
        (HALF + "MT48x32x64_MI16x16x1_SN_MIWT2_1", None, "whole wave tiles"),
        (HALF + "MT32x32x64_MI16x16x1_SN_MIWT0_1", None, "whole wave tiles"),
        (HALF + "MT32x32x64_MI16x16x1_SN_MIWT1_1_WG64_4_1", None, "disagrees"),
        (HALF + "MT32x64x64_MI16x16x1_SN_MIWT1_1_WS64_WG32_8_1", None, "needs 32 and 16"),
        (HALF + "MT32x32x24_MI16x16x1_SN_MIWT1_1", None, "DepthU 24"),
        (HALF + "MT32x32x64_MI16x16x1_SN_ISA950_MIWT1_1", "gfx942", "says gfx950"),
        (HALF + "MT32x32x64_MI16x16x1_SN_MIWT1_1", "sm_90", "not an AMD architecture"),
    ],
)
def test_what_cannot_be_decoded_is_refused_with_the_cause(name, arch, says):
    with pytest.raises(SolutionError, match=says):
        decode_name(name, arch)


@settings(max_examples=300)
@given(data=st.data())
def test_a_damaged_name_is_decoded_or_refused(short_name, data):
    start = data.draw(st.integers(0, len(short_name)))
    end = start + data.draw(st.integers(0, 8))
    noise = data.draw(st.text("_xnp019ABSHMTWG=é ", max_size=5)) * data.draw(
        st.sampled_from([1, 700])
    )
    with suppress(SolutionError):
        found = decode_name(short_name[:start] + noise + short_name[end:])
        assert all(min(instruction) > 0 for instruction in found.instructions)
