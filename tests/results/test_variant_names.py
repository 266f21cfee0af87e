"""Every variant that format 1 could name still exists, under its new name."""

import dataclasses

import pytest

from warpwave.ops import get_op
from warpwave.results.migration import migrated_variant

# By operation, the families of warpwave 0.1.0 with every value of every parameter.
FAMILIES_OF_FORMAT_1 = {
    "linear gemm matmul conv2d": """
        wgmma_split m8,16,32,48,64,80,96,128,160,192,224,256
            n8,16,24,32,40,48,56,64,72,80,88,96,104,112,120,128 split1,2,3,4,5,6,7,8
            share1,2 ahead0,2,4,8,16 lead4,8,16,64;
        wgmma_persistent m64,128 n32,48,64,80,96,112,128,144,160,176,192,208,224,240,256
            down1,2,4 across1,2,4 band8,16,32 share1,2 ahead0,2,4,8 lead4,8,16,64;
        mma_direct m8,16,32 n8,16,32 warps4,8,12,16 prefetch0,1,2,4,8 release0,1,2;
        mma_tiled m32,64,128 n64,128,256 stages2,3,4;
        mma_double m16,32,48,64,96,128 n16,32,48,64,96,128 k8,16,32
            split1,2,4,8,16,32,64,128 down1,2,4 across1,2,4 stages2,3,4;
        matrix_direct m16,32 n16,32 split1,2,4,8,16,32 waves4,8,16;
        matrix_tiled m16,32,64,96,128,192,256 n64,128,256 split1,2,4,8,16,32 buffers1,2
            direct0,1;
        matrix_wide m64,128,256 n64,128 split1,2,4,8,16,32 k8,16;
        stream m1,2,4;
        sweep m1,2,4;
        panels v1,2,4 k256,512;
        packed v1,2,3,4 across1,2,4,8 k128,256,512,1024;
        pipelined m16,32,48,64,96,128,192,256 n16,32,48,64,96,128,192,256 k8,16,32
            split1,2,4,8,16,32,64,128 rows2,4,6,8,12,16 columns2,4,6,8,12,16 vector1,2,4
            buffers1,2;
        dots m1,4,8;
        tiled m16,64,128 n64,128;
        shared rows1,4;
        naive coalesced0,1;
    """,
    "conv2d": """
        wgmma_implicit m64,128 n32,64,96,128,192,256 down1,2,4 across1,2,4 share1,2;
        mma_implicit m64,128 n64,128,256 stages2,3,4 cached0,1;
        implicit m64,128 n64,128;
        core pixels4,6,8 v1,2,3,4;
        direct pixels1,2,4,7,8 filters1,2,4,8;
        plain;
        gcn rung0,1,2;
    """,
    "correlate stencil": """
        march across16,32,64,128,256 down1,4,8,16 rows1,2,4 levels1,2,3,4,6,8 depth1,2,4
            planes8,16,32,64,128,256;
        direct across32,64,128,256 down1,2,4,8 planes2,4,8;
        core strip256,1024,4096 rows32,128;
        tile depth1,32;
        naive constant0,1;
    """,
    "reduce": """
        shuffles threads1,128,256,512 steps16,32,64,128;
        tree convergent0,1 shared0,1 items2,32;
        gcn;
    """,
    "scan": """
        chain kib16,64,256;
        single_pass threads128,256,512 packets2,4,8 ahead0,2,4,8;
        phases threads1,128,256,512 packets1,2,4,8;
        block brentkung0,1;
    """,
    "histogram": """
        replicated threads1,128,256,512,1024 blocks1,2,4,8,16;
        atomic shared0,1 coarse0,1 aggregate0,1;
    """,
    "transpose": """
        tile threads1,128,256,512 side32,64,128 pad0,1 vector1,2,4;
        gather threads1,128,256,512 items1,2,4,8;
        gcn;
    """,
    "life": """
        packed threads64,128,256 words1,2,4 rows1,2,4,8 planes4,10,16,32,64;
        core rows8,16,32 planes32,128;
        tile planes1,32;
        bytes;
    """,
}


def old_names(family, *parameters):
    """With their values. Parameters are parsed independently, so each value need occur once."""
    space = {}
    for parameter in parameters:
        name = parameter.rstrip("0123456789,")
        space[name] = [int(value) for value in parameter.removeprefix(name).split(",")]
    for turn in range(max(map(len, space.values()), default=1)):
        chosen = {name: values[turn % len(values)] for name, values in space.items()}
        settings = (f"{name}{value}" for name, value in chosen.items())
        yield "-".join([family, *settings]), tuple(chosen.values())


@pytest.mark.parametrize("ops", FAMILIES_OF_FORMAT_1)
def test_every_old_name_becomes_one_that_parses_with_the_same_values(ops):
    families = FAMILIES_OF_FORMAT_1[ops].split(";")[:-1]
    for op in map(get_op, ops.split()):
        reached = set()
        for family in families:
            for name, values in old_names(*family.split()):
                (variant,) = filter(None, (f.parse(migrated_variant(name)) for f in op.families))
                assert dataclasses.astuple(variant) == values, name
                reached.add(type(variant))
        assert len(reached) == len(families)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("dots-m4", "gemv-m4"),
        ("stream-m4", "gemv_dot-m4"),
        ("sweep-m4", "gemv_axpy-m4"),
        ("core-rows16-planes32", "cpu-rows16-planes32"),
        ("direct-across32-down4-planes2", "direct-threads_x32-threads_y4-planes2"),
    ],
)
def test_families_with_similar_parameters_are_not_confused(old, new):
    assert migrated_variant(old) == new


@pytest.mark.parametrize(
    "name",
    ["vendor", "", "dots", "dots-m", "dots-m4-", "dots-m4-n8", "plain-", "dots m", "gemv-m4"],
)
def test_any_other_name_is_left_alone(name):
    assert migrated_variant(name) == name
