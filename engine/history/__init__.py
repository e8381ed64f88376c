"""Each case across runs: an index of the store, which can be rebuilt from the runs alone."""
