"""The operations as a JAX primitive, which XLA runs through its foreign function interface.

A call on JAX arrays imports this package. A process that only runs an exported program imports it
itself, to register the handlers.
"""

import json

import jax

from warpwave.api.quantized import Quantized
from warpwave.jax import handler

handler.register()
jax.export.register_pytree_node_serialization(
    Quantized,
    serialized_name="warpwave.Quantized",
    serialize_auxdata=lambda static: json.dumps(static, default=int).encode(),
    deserialize_auxdata=lambda text: tuple(json.loads(text)),
)
