"""The measurements of bench/daemon: the API, the store and the idle process."""
