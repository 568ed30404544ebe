"""Known deviations: what is stored, its file, and the comparison of a breaker with it."""
