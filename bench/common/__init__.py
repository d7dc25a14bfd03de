"""What all the benchmarks share: a daemon under measurement, its jobs, and printing."""
