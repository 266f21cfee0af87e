"""What tests share. No test module imports another."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
KERNELS = Path(__file__).with_name("kernels")
