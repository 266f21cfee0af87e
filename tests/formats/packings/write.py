"""Has a quantisation library pack seeded weights: `python write.py gptqmodel`.

Each file is named after the library and the version that wrote it. In it, `<case>.weight` is the
weight that the library was given, which 4 bits hold exactly, and the rest is what it saved.
"""

import importlib.metadata
import sys
import types
from pathlib import Path

import numpy as np
import torch


def layer(columns, size, lowest_zero=0, symmetric=False, shuffled=False, rows=32, bits=4):
    """A float16 layer, its scales and zero points (N, groups), and each column's group."""
    rng, size = np.random.default_rng([columns, size + 1]), columns if size == -1 else size
    g_idx = np.arange(columns) // size
    g_idx = rng.permutation(g_idx) if shuffled else g_idx
    grid = rows, -(-columns // size)
    zeros = np.full(grid, 8) if symmetric else rng.integers(lowest_zero, 2**bits, grid)
    scales = rng.integers(1, 8, grid) / 64
    weight = (rng.integers(2**bits, size=(rows, columns)) - zeros[:, g_idx]) * scales[:, g_idx]
    linear = torch.nn.Linear(columns, rows, bias=False, dtype=torch.float16).requires_grad_(False)
    linear.weight[:] = torch.tensor(weight)
    return linear, torch.tensor(scales).half(), torch.tensor(zeros), torch.tensor(g_idx).int()


def gptqmodel():
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    cases = {
        "v1": (128, 32, {}),  # has zero points of 0, which borrow
        "v2": (128, 64, {}),
        "symmetric": (64, 32, {"symmetric": True}),
        "channel": (96, -1, {}),
        "partial": (160, 64, {}),
        "reordered": (160, 64, {"shuffled": True}),
        "2_bits": (64, 32, {"bits": 2}),
        "3_bits": (64, 32, {"bits": 3}),
    }
    for name, (columns, size, options) in cases.items():
        linear, scales, zeros, g_idx = layer(columns, size, **options)
        bits, sym = options.get("bits", 4), "symmetric" in options
        kind = {"bits": bits, "group_size": size, "sym": sym, "desc_act": "shuffled" in options}
        packed = TorchLinear(**kind, in_features=columns, out_features=32, bias=False)
        packed.pack_original(linear, scales, zeros.float(), g_idx)
        if name != "v2":
            convert_gptq_v2_to_v1_format_module(packed, types.SimpleNamespace(**kind, pack_dtype=0))
        yield name, linear, packed.state_dict()


def auto_gptq():
    _skip_init("auto_gptq")
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear

    for name, bits, shuffled in (("plain", 4, False), ("reordered", 4, True), ("8_bits", 8, False)):
        linear, scales, zeros, g_idx = layer(96, 32, 1, shuffled=shuffled, bits=bits)
        packed = QuantLinear(bits, 32, 96, 32, False)
        packed.pack(linear, scales, zeros.float(), g_idx)
        yield name, linear, packed.state_dict()


def autoawq():
    _skip_init("awq")
    _skip_init("awq.modules.linear")
    from awq.modules.linear.gemm import WQLinear_GEMM

    for name, columns, size in (("groups", 128, 32), ("channel", 72, 72)):
        linear, scales, zeros, _ = layer(columns, size)
        packed = WQLinear_GEMM.from_linear(linear, 4, size, False, scales.T, zeros.T)
        yield name, linear, packed.state_dict()


def compressed_tensors():
    from compressed_tensors.compressors import PackedQuantizationCompressor as Compressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    if hasattr(Compressor, "compress_weight"):  # later versions have no g_idx
        linear, scales, zeros, g_idx = layer(96, 32, shuffled=True, rows=20)
        args = QuantizationArgs(num_bits=4, group_size=32, symmetric=False, actorder="group")
        zeros = (zeros - 8).to(torch.int8)
        saved = Compressor().compress_weight(linear.weight, scales, args, zeros, g_idx)
        yield "reordered", linear, {**saved, "weight_scale": scales, "weight_g_idx": g_idx}
        return
    cases = {
        "symmetric": (128, 64, {"symmetric": True}),
        "asymmetric": (96, 32, {}),
        "channel": (75, -1, {}),
        "8_bits": (64, 32, {"bits": 8}),
    }
    for name, (columns, size, options) in cases.items():
        linear, scales, zeros, _ = layer(columns, size, rows=20, **options)
        bits = options.get("bits", 4)
        args = QuantizationArgs(num_bits=bits, group_size=size, symmetric="symmetric" in options)
        zeros = (zeros - 2 ** (bits - 1)).to(torch.int8)
        state = {"weight": linear.weight, "weight_scale": scales, "weight_zero_point": zeros}
        yield name, linear, Compressor.compress(state, QuantizationScheme(targets=[], weights=args))


def _skip_init(package):
    """It would import models that today's transformers lacks."""
    sys.modules[package] = module = types.ModuleType(package)
    module.__path__ = [str(Path(folder, *package.split("."))) for folder in sys.path]


if __name__ == "__main__":
    library = sys.argv[1]
    arrays = {
        f"{case}.{name}": tensor.contiguous().numpy()
        for case, linear, saved in globals()[library]()
        for name, tensor in {**saved, "weight": linear.weight}.items()
    }
    version = importlib.metadata.version(library)
    np.savez_compressed(Path(__file__).with_name(f"{library}-{version}.npz"), **arrays)
