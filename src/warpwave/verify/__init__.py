"""Inputs, checking and timing, shared by the tests, the tuner and the benchmarks."""
