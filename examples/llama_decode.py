"""One decode step of a Llama-shaped model with random weights, before and after `swap_linears`.

python examples/llama_decode.py                           # 1B and 8B, in CUDA graphs
python examples/llama_decode.py --size tiny --device cpu
"""

import argparse
import contextlib
import statistics
import sys
import time
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

import warpwave as ww
from warpwave.torch import swap_linears


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int

    @property
    def head(self):
        return self.width // self.heads


SIZES = {
    "tiny": Size(2, 64, 128, 4, 2, 256),
    "1B": Size(16, 2048, 8192, 32, 8, 128256),
    "8B": Size(32, 4096, 14336, 32, 8, 128256),
}
BATCHES = (1, 16)
ROPE_BASE = 500_000
# Both models round to bfloat16 after sums in different orders, and the layers add that up.
MAX_DIFFERENCE = 0.05


class Block(nn.Module):
    """Query, key and value share one GEMM, and so do gate and up, as in serving engines."""

    def __init__(self, size, **place):
        super().__init__()
        self.size = size
        all_heads = size.heads + 2 * size.kv_heads
        self.attention_norm = nn.RMSNorm(size.width, 1e-5, **place)
        self.qkv = nn.Linear(size.width, all_heads * size.head, bias=False, **place)
        self.mix = nn.Linear(size.width, size.width, bias=False, **place)
        self.mlp_norm = nn.RMSNorm(size.width, 1e-5, **place)
        self.gate_up = nn.Linear(size.width, 2 * size.hidden, bias=False, **place)
        self.down = nn.Linear(size.hidden, size.width, bias=False, **place)

    def forward(self, x, cache, cos, sin):
        size = self.size
        qkv = self.qkv(self.attention_norm(x)).unflatten(1, (-1, size.head))
        qkv = torch.addcmul(qkv * cos, qkv.roll(size.head // 2, -1), sin)
        cache[:, :, -1] = qkv[:, size.heads :]
        query, (keys, values) = qkv[:, : size.heads, None], cache.chunk(2, 1)
        attended = F.scaled_dot_product_attention(query, keys, values, enable_gqa=True)
        x = x + self.mix(attended.flatten(1))
        gate, up = self.gate_up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class Llama(nn.Module):
    """Decodes the token at the last position of a cache of `context` positions."""

    def __init__(self, size, context, **place):
        super().__init__()
        self.embedding = nn.Embedding(size.vocabulary, size.width, **place)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.blocks = nn.ModuleList(Block(size, **place) for _ in range(size.layers))
        self.norm = nn.RMSNorm(size.width, 1e-5, **place)
        self.head = nn.Linear(size.width, size.vocabulary, bias=False, **place)
        # The value heads turn by an angle of zero, so that one rotation covers all heads.
        angles = torch.zeros(size.heads + 2 * size.kv_heads, size.head // 2)
        frequencies = ROPE_BASE ** (-torch.arange(0, size.head, 2) / size.head)
        angles[: -size.kv_heads] = (context - 1) * frequencies
        self.cos = nn.Buffer(torch.cat([angles.cos(), angles.cos()], -1).to(**place))
        self.sin = nn.Buffer(torch.cat([-angles.sin(), angles.sin()], -1).to(**place))

    def forward(self, tokens, caches):
        x = self.embedding(tokens)
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, cache, self.cos, self.sin)
        return self.head(self.norm(x))


class Step:
    """The model's step as it is now: a CUDA graph on a GPU, and a plain call elsewhere."""

    def __init__(self, model, inputs):
        self.model, self.inputs, self.graph = model, inputs, None
        self.logits = model(*inputs)  # also warms up
        if self.logits.is_cuda:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.logits = model(*inputs)

    def milliseconds(self):
        if self.graph is None:
            began = time.perf_counter()
            self.logits = self.model(*self.inputs)
            return 1e3 * (time.perf_counter() - began)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.graph.replay()  # keeps the GPU busy while the host launches the timed one
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end)


def random_inputs(size, batch, context, **place):
    tokens = torch.randint(size.vocabulary, (batch,), device=place["device"])
    return tokens, torch.randn(size.layers, batch, 2 * size.kv_heads, context, size.head, **place)


def with_same_weights(model, size, context):
    """A second model over the same weights."""
    other = Llama(size, context, device="meta", dtype=torch.bfloat16)
    other.load_state_dict(model.state_dict(), assign=True)
    return other


@torch.no_grad()
def compare(size, device, context, rounds):
    """For each batch: both times, and the logits' difference as a share of their norm."""
    place = {"device": device, "dtype": torch.bfloat16}
    model = Llama(size, context, **place)
    swapped = swap_linears(with_same_weights(model, size, context))
    for batch in BATCHES:
        inputs = random_inputs(size, batch, context, **place)
        steps = Step(model, inputs), Step(swapped, inputs)
        timings = [[step.milliseconds() for step in steps] for _ in range(rounds)]
        before, after = map(statistics.median, zip(*timings, strict=True))
        theirs, ours = (step.logits.float() for step in steps)
        yield batch, before, after, ((ours - theirs).norm() / theirs.norm()).item()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", nargs="+", choices=SIZES, default=["1B", "8B"])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--context", type=int, default=512, help="positions in the KV cache")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--record", metavar="FILE", help="note the shapes for `warpwave tune`")
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU: try --size tiny --device cpu")
    if min(options.context, options.rounds) < 1:
        parser.error("--context and --rounds must be at least 1")

    torch.manual_seed(0)
    print(torch.cuda.get_device_name() if options.device == "cuda" else "cpu")
    print("size  batch  PyTorch ms  warpwave ms  speed-up  logits differ by")
    ratios, differences = [], []
    with ww.record(options.record) if options.record else contextlib.nullcontext():
        for name in options.size:
            rows = compare(SIZES[name], options.device, options.context, options.rounds)
            for batch, before, after, difference in rows:
                ratios.append(before / after)
                differences.append(difference)
                times = f"{before:11.3f} {after:12.3f} {before / after:8.3f}×"
                print(f"{name:4} {batch:6} {times} {difference:17.2%}")
    print(f"geometric mean: {statistics.geometric_mean(ratios):.3f}×")
    if not all(difference < MAX_DIFFERENCE for difference in differences):
        sys.exit(f"the logits differ by more than {MAX_DIFFERENCE:.0%}")


if __name__ == "__main__":
    main()
