"""Times a chain of `ww.linear` against the same chain in `jax.numpy`, on JAX's default device.

    python benchmarks/jax_calls.py

Each layer has a weight of its own, so that the chain does not fit a GPU's L2 cache.
"""

import argparse
import functools
import statistics
import time

import jax
import jax.numpy as jnp

import warpwave as ww

MODES = {
    "jit": jax.jit,
    "jit, no graphs": functools.partial(
        jax.jit, compiler_options={"xla_gpu_enable_command_buffer": ""}
    ),
    "eager": lambda function: function,
}


def ours(x, layers):
    for weight, bias in layers:
        x = ww.linear(x, weight, bias, activation="relu")
    return x


def theirs(x, layers):
    for weight, bias in layers:
        x = jax.nn.relu(jnp.inner(x, weight) + bias)
    return x


def microseconds(chain, x, layers, calls=20, rounds=5):
    """For each layer, with the host's time, of calls that are queued one behind the other."""
    times = []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        for _ in range(calls):
            result = chain(x, layers)
        result.block_until_ready()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[1:]) / calls / len(layers)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 16, 1024])
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--layers", type=int, default=16)
    arguments = parser.parse_args()
    width, keys = arguments.width, iter(jax.random.split(jax.random.key(0), 1000))

    def normal(*shape, scale=1.0):
        return scale * jax.random.normal(next(keys), shape, jnp.bfloat16)

    layers = [
        (normal(width, width, scale=(2 / width) ** 0.5), normal(width, scale=0.1))
        for _ in range(arguments.layers)
    ]
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, bfloat16, N = K = {width}")
    print("| M | Mode | warpwave, µs a layer | jax.numpy | Speed-up |\n|--:|---|--:|--:|--:|")
    for rows in arguments.rows:
        x = normal(rows, width)
        for mode, wrap in MODES.items():
            chains = wrap(ours), wrap(theirs)
            found, expected = (chain(x, layers).astype(jnp.float32) for chain in chains)
            assert jnp.linalg.norm(found - expected) < 0.05 * jnp.linalg.norm(expected)
            own, peer = (microseconds(chain, x, layers) for chain in chains)
            print(f"| {rows} | {mode} | {own:.1f} | {peer:.1f} | {peer / own:.2f} |", flush=True)


if __name__ == "__main__":
    main()
