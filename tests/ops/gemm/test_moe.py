"""`moe`: every family, against float64."""

import numpy as np
import pytest

import warpwave as ww
from tests.support.experts import SCHEMES, check, exact_moe, mixture, normal, plain, weights_of
from tests.support.linear import F16, F32, mismatch
from warpwave.arrays import get_library
from warpwave.ops import get_op, parse_problem
from warpwave.verify import routines
from warpwave.verify.harness import Harness


@pytest.mark.sweep
@pytest.mark.parametrize("tokens", [1, 21])
@pytest.mark.parametrize("scheme", [None, *SCHEMES])
def test_every_format(device, scheme, tokens):
    check(device, ww.moe, seeded=int(tokens > 1), **mixture(tokens, 288, 160, 5, 3, scheme))


@pytest.mark.large
@pytest.mark.parametrize("scheme", [None, "fp8"])
def test_many_tokens(device, scheme):
    """More ids than one block of the sort takes, or than it loads at once."""
    check(device, ww.moe, **mixture(2900, 72, 40, 7, 3, scheme))


@pytest.mark.parametrize(("tokens", "dtype"), [(1, F16), (9, F16), (9, F32)])
def test_biases_and_a_float32_residual(device, tokens, dtype):
    arguments = mixture(tokens, 64, 40, 4, 2, dtype=dtype)
    arguments["expert_weights"] = arguments["expert_weights"].astype(dtype)
    arguments["expert_ids"] = arguments["expert_ids"].astype(np.int32)
    biases = {"gate_up_bias": 5 * normal((4, 80), dtype), "down_bias": normal((4, 64), dtype)}
    wide = {"residual": normal((tokens, 64), F32), "out_dtype": F32}
    check(device, ww.moe, seeded=0, **arguments, **biases, **wide, activation="swiglu_oai")


@pytest.mark.parametrize(
    "sizes",
    [
        (5, 37, 19, 3, 2),
        (6, 16, 8, 1, 1),
        (3, 16, 8, 512, 11),
        (1, 16, 8, 512, 11),
        (3, 16, 0, 2, 2),
        (3, 16, 8, 2, 0),
    ],
    ids=str,
)
def test_odd_sizes(device, sizes):
    check(device, ww.moe, seeded=0, **mixture(*sizes))


def test_no_tokens(device):
    assert ww.moe(**plain(mixture(0, 16, 8, 3, 2)), device=device).shape == (0, 16)


@pytest.mark.parametrize("tokens", [1, 70])
def test_all_ids_name_one_expert(device, tokens):
    arguments = mixture(tokens, 32, 16, 6, 3)
    arguments["expert_ids"][:] = 4
    arguments["gate_up"][0][:4] = arguments["down"][0][5] = np.nan
    check(device, ww.moe, seeded=0, **arguments)


@pytest.mark.parametrize("tokens", [1, 6])
def test_an_id_out_of_range_adds_nothing(device, tokens):
    arguments = mixture(tokens, 32, 16, 6, 5)
    arguments["expert_ids"][0, 1:] = -1, 6, 2**32 + 1, -(2**32)
    arguments["expert_weights"][0, 1:] = np.nan
    arguments["expert_ids"][1:2] = 2**31 - 1
    check(device, ww.moe, seeded=0, **arguments)
    arguments["expert_ids"][:] = -1
    check(device, ww.moe, seeded=0, **arguments)


def test_a_tokens_bits_do_not_depend_on_the_other_tokens(device):
    given = plain(mixture(60, 64, 48, 3, 2))
    order = np.random.default_rng(0).permutation(60)
    moved = {name: given[name][order] for name in ("x", "expert_ids", "expert_weights")}
    result = ww.moe(**given, device=device)
    assert result[order].tobytes() == ww.moe(**given | moved, device=device).tobytes()


def test_leading_axes_any_strides_and_a_residual_in_place(device):
    arguments = mixture(12, 32, 16, 4, 2) | {"residual": normal((12, 32), seed=1)}
    for name in ("x", "expert_ids", "expert_weights", "residual"):
        arguments[name] = arguments[name].reshape(3, 4, -1).swapaxes(0, 1)
    exact = exact_moe(**arguments)
    result = ww.moe(**plain(arguments), out=arguments["residual"], device=device)
    assert result is arguments["residual"] and not mismatch(result, *exact)


@pytest.mark.parametrize(
    "fields",
    [
        "op=moe,tokens=1,hidden=96,intermediate=64,experts=6,top_k=2,residual=1,down_bias=1",
        "op=moe,tokens=30,hidden=96,intermediate=64,experts=3,top_k=2,weight_format=mxfp4",
        "op=grouped_linear,M=70,N=40,K=64,groups=3,gated=1,bias=1,activation=swiglu_oai",
    ],
)
def test_the_tuners_check_passes_our_kernel_and_fails_without_it(device, fields):
    problem = parse_problem(dict(field.split("=") for field in fields.split(",")))
    harness = Harness(problem, device, rotation=0)
    harness.poison()
    assert harness.check_output().failure
    variant = get_op(problem.op).default(problem, device.target)
    assert not routines.own(harness, variant).check().failure


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": normal((5, 40))}, ValueError, "expected 40 columns"),
        ({"gate_up": normal((3, 15, 32))}, ValueError, r"expected \(E, 2I, H\)"),
        ({"down": normal((3, 16, 32))}, ValueError, r"expected \(3, 32, 16\)"),
        ({"down": normal((3, 32, 8))}, ValueError, "expected 16 columns"),
        (
            {"down": weights_of((3, 32, 16), "fp8")[0]},
            TypeError,
            "gate_up is dense and down is fp8",
        ),
        ({"expert_ids": np.zeros((4, 2), int)}, ValueError, "k ids for each token"),
        ({"expert_ids": np.zeros((5, 2), "f")}, TypeError, "one of int32, int64"),
        ({"expert_weights": np.ones((5, 3), "f")}, ValueError, r"expected \(5, 2\)"),
        ({"expert_weights": np.ones((5, 2))}, TypeError, "expert_weights has dtype float64"),
        ({"down_bias": normal((3, 16))}, ValueError, r"expected \(3, 32\)"),
        ({"residual": normal((32,))}, ValueError, "expected the result's"),
        ({"activation": "tanh"}, ValueError, "activation='tanh'"),
    ],
)
def test_bad_input_is_named(cpu, change, error, message):
    with pytest.raises(error, match=message):
        ww.moe(**plain(mixture(5, 32, 16, 3, 2)) | change)


@pytest.mark.parametrize("tokens", [1, 12, 700])
def test_one_graph_serves_every_routing(cuda, tokens):
    torch = pytest.importorskip("torch")
    arguments, library = mixture(tokens, 128, 64, 6, 2, dtype=F16), get_library("torch")
    like = torch.empty(0, device=cuda.name)
    given = {name: library.from_host(like, one) for name, one in plain(arguments).items()}
    ww.moe(**given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        result = ww.moe(**given | {"x": ww.moe(**given)})
    for ids in (5 - arguments["expert_ids"], 0 * arguments["expert_ids"] + 3):
        arguments["expert_ids"] = ids
        given["expert_ids"].copy_(torch.from_numpy(ids))
        graph.replay()
        first = library.to_host(ww.moe(**given))
        assert not mismatch(library.to_host(result), *exact_moe(**arguments | {"x": first}))
