"""Benchmarks: our own kernels beside the vendor's routine and the roofline bound."""
