"""From a caller's arrays to a launch."""
