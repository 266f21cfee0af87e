"""The four GEMMs of a transformer layer in a model's order: `ww.linear` beside `F.linear`.

    python benchmarks/layers.py [--variants]

A CUDA graph runs the QKV, output, gate-and-up and down projections of enough layers that their
weights are cold. "Interleaved" puts a small PyTorch kernel after every GEMM on both sides, as a
model's norms and activations do, and includes its time.
"""

import argparse
import functools
import math
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
import torch.nn.functional as F

import warpwave as ww
from warpwave.verify.harness import ROTATION_BYTES


class Model(NamedTuple):
    width: int
    heads: int
    kv_heads: int
    hidden: int

    @property
    def weight_shapes(self):
        width, hidden = self.width, self.hidden
        qkv = width + 2 * self.kv_heads * width // self.heads
        return [(qkv, width), (width, width), (2 * hidden, width), (width, hidden)]


MODELS = {
    "Llama-3.2-1B": Model(2048, 32, 8, 8192),
    "Qwen2.5-1.5B": Model(1536, 12, 2, 8960),
    "Phi-3-mini": Model(3072, 32, 32, 8192),
    "Qwen2.5-7B": Model(3584, 28, 4, 18944),
    "Llama-3-8B": Model(4096, 32, 8, 14336),
    "Llama-3-70B": Model(8192, 64, 8, 28672),
}
ROWS = (1, 4, 16, 64, 256, 512, 2048)
LEAST_LAYERS = 2
ROUNDS = 7
SLEEP_CYCLES = 300_000  # hides the launch of a graph
PLACE = {"device": "cuda:0", "dtype": torch.bfloat16}


def random_layers(model):
    layer_bytes = sum(2 * n * k for n, k in model.weight_shapes)
    return [
        [torch.empty(n, k, **PLACE).normal_(std=k**-0.5) for n, k in model.weight_shapes]
        for _ in range(max(math.ceil(ROTATION_BYTES / layer_bytes), LEAST_LAYERS))
    ]


def compile_ahead(layers):
    def prepare(weight, m):
        ww.prepare(ww.linear, torch.empty(m, weight.shape[1], **PLACE), weight)

    with ThreadPoolExecutor() as pool:
        for future in [pool.submit(prepare, w, m) for layer in layers for w in layer for m in ROWS]:
            future.result()


def captured(linear, inputs, layers, between):
    """The graph, and the tensors that it leaves the last layer's results in."""

    def run():
        for layer in layers:
            results = []
            for x, weight in zip(inputs, layer, strict=True):
                results.append(linear(x, weight))
                between()
        return results

    run()
    torch.cuda.synchronize()
    # `torch.cuda.graph` would free cached memory, and that slows the next timing.
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    results = run()
    graph.capture_end()
    return graph, results


@functools.cache
def filler():
    return torch.zeros(ROTATION_BYTES // 4, **PLACE)


def microseconds(graph):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    filler().amax()  # so that L2 holds no weights from the other side's turn
    torch.cuda._sleep(SLEEP_CYCLES)
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return 1e3 * start.elapsed_time(end)


def layer_times(inputs, layers):
    """PyTorch's and ours back to back, and then both interleaved."""
    tiny = torch.zeros(256, device=PLACE["device"])
    runs = [
        captured(linear, inputs, layers, between)
        for between in (lambda: None, lambda: tiny.add_(1))
        for linear in (F.linear, ww.linear)
    ]
    timings = [[microseconds(graph) for graph, _ in runs] for _ in range(ROUNDS + 1)]
    for at, (x, weight) in enumerate(zip(inputs, layers[-1], strict=True)):
        expected = F.linear(x.float(), weight.float())
        for _, ours in runs[1::2]:
            torch.testing.assert_close(ours[at].float(), expected, rtol=2**-7, atol=2e-3)
    return [statistics.median(us) / len(layers) for us in zip(*timings[1:], strict=True)]


def report(with_variants):
    stacks = {name: random_layers(model) for name, model in MODELS.items()}
    compile_ahead([layers[0] for layers in stacks.values()])
    print(f"{'':14}    M  PyTorch µs  warpwave µs  speed-up  interleaved")
    speedups = {"In a model's order": {}, "Interleaved": {}}
    for name, layers in stacks.items():
        for m in ROWS:
            inputs = [torch.randn(m, weight.shape[1], **PLACE) for weight in layers[0]]
            theirs, ours, *interleaved = layer_times(inputs, layers)
            ratios = theirs / ours, interleaved[0] / interleaved[1]
            print(
                f"{name:14} {m:4} {theirs:11.1f} {ours:12.1f} {ratios[0]:8.3f}× {ratios[1]:11.3f}×"
            )
            for found, ratio in zip(speedups.values(), ratios, strict=True):
                found[f"{name} at M = {m}"] = ratio
            for x, weight in zip(inputs, layers[0], strict=True) if with_variants else ():
                choice = ww.explain(ww.linear, x, weight)
                print(f"    {choice.problem}: {choice.variant} ({choice.source})")
    for label, found in speedups.items():
        worst = min(found, key=found.get)
        mean = statistics.geometric_mean(found.values())
        print(f"{label}: {mean:.3f}× (geometric mean), worst {found[worst]:.3f}× for {worst}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--variants", action="store_true", help="name the kernel of each GEMM")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU and a PyTorch built for it")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    with torch.cuda.stream(torch.cuda.Stream()):  # the default stream cannot be captured
        report(options.variants)


if __name__ == "__main__":
    main()
