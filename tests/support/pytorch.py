"""What the PyTorch tests share."""

import pytest
import torch
import torch.nn.functional as F

from warpwave.torch import policy


@pytest.fixture
def place(device):
    """Each device that PyTorch can keep tensors on, as PyTorch names it."""
    name = device.name.replace("hip", "cuda")
    if name != "cpu" and not (name.startswith("cuda") and torch.cuda.is_available()):
        pytest.skip(f"PyTorch has no tensors on {device}")
    torch.manual_seed(0)
    return torch.device(name)


@pytest.fixture
def without_onednn(monkeypatch, place):
    """The policy of a CPU on which PyTorch has no 16-bit GEMM, whichever this one is."""
    device = policy.backend_of(place)
    if place.type == "cpu" and not (device.is_proven and device.target.vector_floats >= 8):
        pytest.skip("needs AVX2 and Intel's OpenCL runtime")
    if place.type == "cuda" and not device.target.has_tensor_cores:
        pytest.skip("needs tensor cores")
    monkeypatch.setattr(policy, "has_onednn_gemm", lambda dtype: False)


def events_of(work):
    """The names of what the profiler sees of us."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work()
    return [event.name for event in profile.events() if event.name.startswith("warpwave::")]


def operands(place, rows=(5,), n=24, k=32, dtype=torch.bfloat16, grad=False):
    """x, weight and bias, whose sums are near 1."""
    x, bias = torch.randn(*rows, k, device=place), torch.randn(n, device=place)
    weight = torch.randn(n, k, device=place) / k**0.5
    return [t.to(dtype).requires_grad_(grad) for t in (x, weight, bias)]


def exact(x, weight, bias=None, residual=None, *, activation=None, gated=False):
    values = x.double() @ weight.double().t()
    if bias is not None:
        values = values + bias.double()
    values, up = values.chunk(2, -1) if gated else (values, 1)
    if activation == "gelu_tanh":
        values = F.gelu(values, approximate="tanh")
    elif activation:
        values = getattr(F, activation)(values)
    return values * up + (0 if residual is None else residual.double())


def assert_rounded(result, expected):
    """Within one rounding, and what summing in float32 loses."""
    roundoff = torch.finfo(result.dtype).eps / 2
    torch.testing.assert_close(result.double(), expected, rtol=roundoff + 1e-4, atol=5e-4)
