"""The files that users bring and take away: shape files and exported tables."""
