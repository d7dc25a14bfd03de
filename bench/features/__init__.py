"""What one feature costs or saves. Each module is a program of its own."""
