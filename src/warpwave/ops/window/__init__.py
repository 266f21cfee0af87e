"""What `correlate` and `stencil` share: weighted sums over a window that slides across a grid."""
