"""CPU, GPU and import benchmarks (`scripts/bench` and `scripts/gpu`)."""
