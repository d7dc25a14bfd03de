"""The measurements of bench/run: training speed on one machine."""
