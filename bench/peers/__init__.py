"""The workloads in PyTorch and JAX. Each peer runs as a process of its own."""
