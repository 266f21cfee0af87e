"""Quantised arrays: their formats, and the way to and from them."""
