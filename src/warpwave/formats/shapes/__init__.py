"""Readers of shape files, ours and other tools'."""
