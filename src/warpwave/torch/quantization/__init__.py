"""Models with quantised weights: their layer, `optimize(quantize=...)` and checkpoints."""
