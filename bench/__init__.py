"""The benchmarks. The scripts in this folder install, build and run the modules below it."""
