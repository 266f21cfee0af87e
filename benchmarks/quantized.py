"""`ww.linear` on quantised operands, beside PyTorch's routine for each format.

    python benchmarks/quantized.py [--seed N] [--rows] [SCHEME ...]

The problems are eight weights of real models with six values of M or, with a seed, random ones that
no table holds. The weights are cold, and `x` is already quantised on both sides. "Interleaved" puts
a small PyTorch kernel after every call on both sides, and includes its time.
"""

import argparse
import collections
import functools
import math
import statistics

import torch
from layers import PLACE, microseconds
from sweep_problems import SCHEMES, draw

import warpwave as ww
from warpwave.backends import get_device
from warpwave.ops import QUANTIZED_LINEAR
from warpwave.ops.gemm.quantized.baselines import TorchQuantizedLinear
from warpwave.ops.gemm.quantized.problem import QuantizedLinearProblem
from warpwave.results.lookup import Lookup
from warpwave.verify.harness import ROTATION_BYTES

WEIGHTS = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
WEIGHTS += [(2112, 7168), (7168, 2048), (24576, 1536), (1280, 8192)]
ROWS = (1, 16, 64, 256, 1024, 4096)
BANDS = {"M ≤ 16": 16, "M ≤ 256": 256, "M > 256": math.inf}
ROUNDS, LEAST_CALLS, MOST_CALLS, DRAWS = 5, 6, 128, 30


def problems_of(scheme, seed=None):
    if seed is not None:
        return draw(scheme, seed, DRAWS)
    return [QuantizedLinearProblem(m, *shape, **SCHEMES[scheme]) for shape in WEIGHTS for m in ROWS]


def quantized(array, scheme):
    block = (scheme.block.y, scheme.block.x) if scheme.block.x else None
    return ww.quantize(array, scheme.format, block)


def peer_of(vendor, problem, x, weight):
    """PyTorch's call, on a copy of the weight in the type and layout that it needs."""
    arrays = {"x": x.values, "x_scale": x.scale} if problem.x_scheme else {"x": x}
    arrays |= {"weight": weight.values.clone(), "weight_scale": weight.scale.clone()}
    call = vendor.strict_baseline(problem, arrays)
    call()  # which converts them
    return call


def captured(calls, between=None):
    calls[0]()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for call in calls:
        call()
        if between is not None:
            between += 1
    graph.capture_end()
    return graph


def compare(problem):
    """Our microseconds, and the speed-ups back to back and interleaved."""
    x = torch.randn(problem.M, problem.K, **PLACE)
    x = quantized(x, problem.x_scheme) if problem.x_scheme else x
    weight = torch.randn(problem.N, problem.K, **PLACE) / math.sqrt(problem.K)
    weight = quantized(weight, problem.weight_scheme)
    exact_x = ww.dequantize(x, "float32") if problem.x_scheme else x.float()
    exact = exact_x[:64] @ ww.dequantize(weight, "float32").t()
    torch.testing.assert_close(ww.linear(x, weight)[:64].float(), exact, rtol=2**-7, atol=0.02)
    count = min(max(math.ceil(ROTATION_BYTES / weight.values.nbytes), LEAST_CALLS), MOST_CALLS)
    ours = [functools.partial(ww.linear, x, weight.map(torch.clone)) for _ in range(count)]
    vendor = TorchQuantizedLinear(shares_x=True)
    theirs = [peer_of(vendor, problem, x, weight) for _ in range(count)]
    small = torch.zeros(128, **PLACE)
    graphs = [captured(side, between) for between in (None, small) for side in (ours, theirs)]
    turns = [[microseconds(graph) / count for graph in graphs] for _ in range(ROUNDS + 1)]
    own, peer, own_interleaved, peer_interleaved = map(
        statistics.median, zip(*turns[1:], strict=True)
    )
    return own, peer / own, peer_interleaved / own_interleaved


def choice_of(problem, target):
    return Lookup(problem, target).choose(problem)


def compile_ahead(problems, device):
    op, target = QUANTIZED_LINEAR, device.target
    plans = (
        op.plan(choice_of(one, target).variant, one, op.operands(one), target) for one in problems
    )
    device.compile_all(kernel for plan in plans for kernel in plan.kernels)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("schemes", nargs="*", metavar="SCHEME", help=", ".join(SCHEMES))
    parser.add_argument("--seed", type=int)
    parser.add_argument("--rows", action="store_true", help="print every problem")
    options = parser.parse_args(arguments)
    device = get_device(PLACE["device"])
    problems = {scheme: problems_of(scheme, options.seed) for scheme in options.schemes or SCHEMES}
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    compile_ahead((one for own in problems.values() for one in own), device)
    print("Geometric mean / worst (interleaved mean)")
    for scheme, own in problems.items():
        bands = collections.defaultdict(list)
        for problem in own:
            us, *ratios = compare(problem)
            bands[next(name for name, most in BANDS.items() if most >= problem.M)].append(ratios)
            if options.rows:
                variant = choice_of(problem, device.target).variant.name
                sizes = f"{problem.M}×{problem.N}×{problem.K}"
                print(f"  {ratios[0]:5.2f}× {us:8.1f} µs  {sizes}  {variant}")
            if torch.cuda.memory_reserved() > 2**35:  # the pools of the graphs
                torch.cuda.empty_cache()
        cells = []
        for name in filter(bands.get, BANDS):
            plain, interleaved = zip(*bands[name], strict=True)
            means = [statistics.geometric_mean(column) for column in (plain, interleaved)]
            cells.append(f"{name}: {means[0]:.2f} / {min(plain):.2f} ({means[1]:.2f})")
        print(f"{scheme:13} {'   '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
