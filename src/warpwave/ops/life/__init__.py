"""`life`: a cellular automaton on a 3-D torus, with its rule compiled in."""

from warpwave.ops.life.op import Life

__all__ = ["Life"]
