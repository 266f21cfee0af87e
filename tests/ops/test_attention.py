"""`decode_attention` and its fused form: what they compute, and what they refuse."""

import numpy as np
import pytest

import warpwave as ww
from tests.support.attention import assert_close, attention, operands
from tests.support.linear import BF16, F16, Guarded, Layout, libraries_on
from warpwave.arrays import library_of
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.ops import DECODE_ATTENTION, FUSED_DECODE_ATTENTION
from warpwave.ops.attention.problem import AttentionProblem, FusedAttentionProblem


@pytest.mark.parametrize("scale", [None, 0.0, -0.3, 40.0])
def test_the_scale(device, scale):
    arrays = operands([70, 33], 4, 2, 70, 64)
    result = ww.decode_attention(**arrays, scale=scale, device=device)
    assert_close(result, attention(**arrays, scale=scale))


@pytest.mark.parametrize("dtype", ["int64", "uint8", "uint64"])
def test_a_range_may_reach_beyond_the_caches(device, dtype):
    arrays, limits = operands([40, 40, 40], 4, 2, 40, 64), np.iinfo(dtype)
    lengths = np.array([limits.max, limits.min, 40], dtype)
    starts = np.array([limits.min, 0, limits.max], dtype)
    result = ww.decode_attention(**arrays | {"lengths": lengths}, starts=starts, device=device)
    assert_close(result[0], attention(**arrays)[0])
    assert not result[1:].astype(float).any()


def test_nan_inside_a_range_reaches_only_the_heads_that_read_it(device):
    arrays = operands([200, 200], 4, 2, 200, 64)
    arrays["keys"][0, 1, 150, 3] = arrays["values"][1, 0, 7, 9] = np.nan
    expected = np.zeros((2, 4, 64), bool)
    expected[0, 2:] = expected[1, :2, 9] = True
    assert np.array_equal(np.isnan(ww.decode_attention(**arrays, device=device)), expected)


@pytest.mark.large
def test_a_long_cache_gives_the_same_bits_each_time(device):
    arrays = operands([8192, 5000], 8, 2, 8192, 128, F16)
    first, second = (ww.decode_attention(**arrays, device=device) for _ in range(2))
    assert np.array_equal(first, second)
    assert_close(first, attention(**arrays))


@pytest.mark.parametrize("sizes", [([], 4, 2, 9, 64), ([3], 4, 2, 0, 64), ([3], 0, 0, 9, 64)])
def test_empty_operands(device, sizes):
    arrays = operands(*sizes)
    result = ww.decode_attention(**arrays, device=device)
    assert result.shape == arrays["query"].shape and not result.astype(float).any()


# Positions before heads, and then a layout that no vector load can read.
@pytest.mark.parametrize("layout", [Layout((3200, 64, 128, 1)), Layout((6400, 1, 4, 100), 1)])
def test_each_library_has_its_caches_written_in_place(device, layout):
    arrays = operands([25, 3], 4, 2, 25, 64, F16, fused=True)
    expected = {name: array.copy() for name, array in arrays.items()}
    attended = ww.fused_decode_attention(**expected, device=device)
    for library in libraries_on(device):
        placed = {
            name: Guarded(array, library, device, *[layout] * (array.ndim == 4))
            for name, array in arrays.items()
        }
        result = ww.fused_decode_attention(**{name: one.array for name, one in placed.items()})
        assert_close(library_of(type(result)).to_host(result), attended.astype(float), 8)
        for name in ("keys", "values"):
            memory, cache = placed[name].download(), placed[name]
            assert_close(cache.view(memory), expected[name].astype(float))
            cache.view(memory)[...] = arrays[name]
            assert np.array_equal(memory, cache.initial)


def test_caches_of_another_byte_order_are_written_too(device):
    arrays = operands([9, 4], 4, 2, 9, 8, F16, fused=True)
    swapped = {name: arrays[name].astype(">f2") for name in ("keys", "values")}
    for given in (arrays, arrays | swapped):
        ww.fused_decode_attention(**given, device=device)
    for name, cache in swapped.items():
        np.testing.assert_array_equal(cache, arrays[name])


def test_the_baselines_agree(cpu):
    torch = pytest.importorskip("torch")
    arrays = operands([9, 4, 30], 4, 2, 9, 8, np.float32, starts=[2, 0, 1], fused=True)
    arrays = {name: np.nan_to_num(array) for name, array in arrays.items()}
    arrays |= {"query_norm": arrays["qkv"][0, 0], "key_norm": arrays["qkv"][0, 1]}
    outcomes = []
    for variant, copy in (("own", np.copy), ("vendor", np.copy), ("vendor", torch.tensor)):
        own = {name: copy(array) for name, array in arrays.items()}
        outcomes.append((ww.fused_decode_attention(**own, variant=variant), own["keys"]))
    for outcome in outcomes[1:]:
        for theirs, ours in zip(outcome, outcomes[0], strict=True):
            assert_close(np.asarray(theirs), ours)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("qkv", lambda a: a["qkv"][:, 1:], "H is a multiple of Hkv = 2"),
        ("qkv", lambda a: a["qkv"][:, :4], r"expected H \+ 2 Hkv heads"),
        ("keys", lambda a: a["keys"][..., :4], r"expected \(2, Hkv, T, 8\)"),
        ("values", lambda a: a["values"][:, :, 1:], "expected that of keys"),
        ("values", lambda a: a["values"].astype(F16), "values has dtype float16"),
        ("lengths", lambda a: a["lengths"].astype(float), "expected integers"),
        ("starts", lambda a: a["lengths"][:1], r"starts has shape \(1,\)"),
        ("rotary", lambda a: a["rotary"].astype(BF16), "expected float32"),
        ("key_norm", lambda a: a["qkv"][0, 0], "pass both or neither"),
        ("scale", lambda a: np.nan, "expected a finite number"),
        ("eps", lambda a: -1, "expected zero or more"),
        ("keys", lambda a: read_only(a["keys"]), "keys is read-only"),
        ("values", lambda a: a["keys"], "keys overlaps values"),
        ("keys", lambda a: np.broadcast_to(a["keys"][:1], (2, 2, 5, 8)), "elements overlap"),
    ],
)
def test_a_bad_call_is_refused_and_writes_nothing(cpu, name, change, message):
    arrays = operands([5, 2], 4, 2, 5, 8, fused=True)
    before = arrays["keys"].tobytes()
    with pytest.raises((TypeError, ValueError), match=message):
        ww.fused_decode_attention(**arrays | {name: change(arrays)})
    assert arrays["keys"].tobytes() == before


@pytest.mark.parametrize("target", TYPICAL_TARGETS, ids=lambda target: target.arch)
@pytest.mark.parametrize(
    ("op", "kind"),
    [(DECODE_ATTENTION, AttentionProblem), (FUSED_DECODE_ATTENTION, FusedAttentionProblem)],
)
def test_prepare_covers_every_batch_and_length(target, op, kind):
    def kernels(problem):
        return set(
            op.plan(op.default(problem, target), problem, op.operands(problem), target).kernels
        )

    prepared = set().union(*map(kernels, op.buckets_up_to(kind(1, 12, 2, 1, 128), 1)))
    for sequences in (1, 3, 16, 500):
        for positions in (256, 768, 8192, 131_072):
            assert kernels(kind(sequences, 12, 2, positions, 128)) <= prepared
