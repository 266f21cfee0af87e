"""`ww.linear` and swapped layers under torch.compile."""

import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import warpwave as ww
from tests.support.pytorch import assert_rounded, exact, operands
from tests.support.pytorch import place as place
from warpwave.torch import always_serve, swap_linears


@pytest.fixture
def backend():
    """All of the tracing, without the seconds of generating code."""
    torch.compiler.reset()
    return CompileCounterWithBackend("aot_eager")


def calls_of_ours(backend):
    return sum("warpwave" in str(node.target) for node in backend.graphs[-1].graph.nodes)


def test_dynamo_does_not_walk_the_imported_modules(place):
    """Its own imports can change that dictionary while it does."""
    guarded = []

    def keep_all(guards):
        guarded.extend(guard.name for guard in guards)
        return [True] * len(guards)

    torch.compiler.reset()
    x, weight, _ = operands(place, (4,), 16, 16)
    options = {"guard_filter_fn": keep_all}
    torch.compile(ww.linear, backend="eager", fullgraph=True, options=options)(x, weight)
    assert guarded and not [name for name in guarded if ".modules" in name]


def test_one_graph_serves_every_m_with_its_gradients(place, backend):
    def layer(x, weight, bias):
        return ww.linear(x, weight, bias, activation="silu", out_dtype="bfloat16")

    compiled = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)
    for m in (5, 8, 19):
        inputs = operands(place, (m,), grad=True)
        result = compiled(*inputs)
        assert_rounded(result, exact(*inputs, activation="silu"))
        expected = torch.autograd.grad(layer(*inputs).sum(), inputs)
        torch.testing.assert_close(torch.autograd.grad(result.sum(), inputs), expected)
    assert (backend.frame_count, calls_of_ours(backend)) == (1, 1)


def test_rows_that_depend_on_the_data(place, backend):
    x, weight, _ = operands(place)
    keep = torch.tensor([True, False, True, True, False], device=place)
    compiled = torch.compile(lambda: ww.linear(x[keep], weight), backend=backend, fullgraph=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_rounded(compiled(), exact(x[keep], weight))


def test_out_and_autocast(place, backend):
    @torch.compile(backend=backend, fullgraph=True)
    def layer(x, weight, out):
        with torch.autocast(place.type, torch.bfloat16):
            return ww.linear(x, weight, out=out)

    x, weight, _ = operands(place, dtype=torch.float32)
    out = x.new_zeros(5, 24, dtype=torch.bfloat16)
    assert layer(x, weight, out) is out
    assert_rounded(out, exact(x.bfloat16(), weight.bfloat16()))


def test_a_swapped_model_compiles_whole_and_is_recorded(place, backend, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(32, 24), torch.nn.Linear(24, 8))
    model = swap_linears(model.to(place, torch.bfloat16)).requires_grad_(False)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    x = operands(place)[0]
    with always_serve():
        assert torch.equal(compiled(x), model(x))
    with always_serve(), ww.record(tmp_path / "shapes.csv"):
        compiled(x)
    rows = (tmp_path / "shapes.csv").read_text().splitlines()[1:]
    assert [row.split(",")[1:4] for row in rows] == [["5", "24", "32"], ["5", "8", "24"]]
    assert (backend.frame_count, calls_of_ours(backend)) == (1, 2)
    model.float()
    with always_serve():
        assert torch.equal(compiled(x.float()), model(x.float()))
    assert calls_of_ours(backend) == 0


FIRST_CALL = """
import sys
import warpwave as ww
import torch

torch._dynamo.config.error_on_recompile = True
layer = torch.compile(lambda x, weight: ww.linear(x, weight), fullgraph=True, dynamic=True)
assert "warpwave.torch" not in sys.modules
for m in (5, 7):
    x, weight = (torch.ones(n, 32, dtype=torch.bfloat16, device=sys.argv[1]) for n in (m, 24))
    print(layer(x, weight).double().sum().item())
"""


def test_the_first_call_ever_is_inside_inductor(place):
    command = [sys.executable, "-c", FIRST_CALL, str(place)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == [str(m * 24 * 32.0) for m in (5, 7)], done.stderr
