"""The autotuner: the search for the best variant, and the workers that run it."""
