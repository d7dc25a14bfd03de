"""The measurements of bench/workers: training with several processes."""
