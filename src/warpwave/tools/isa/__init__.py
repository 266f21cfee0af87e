"""Machine code as people read it: by kernel, with its resources and its source lines."""
