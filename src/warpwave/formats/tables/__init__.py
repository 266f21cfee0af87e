"""Exported tables of tuning results."""
