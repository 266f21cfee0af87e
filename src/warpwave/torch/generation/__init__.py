"""The fused path of `generate`, for transformers' decoder models."""
