"""`linear` on quantised operands."""
