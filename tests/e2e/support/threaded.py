"""Gives the mark `threaded` to the tests that ThreadSanitizer runs without --full.

Those are the tests in which the daemon does several things at once, and those which share out a
model's arithmetic among different numbers of threads. The others mostly repeat that arithmetic,
which takes fifty times as long there."""

import pytest

FOLDERS = {"api", "clients", "jobs", "predict", "recovery", "sweeps", "watching", "workers"}
FILES = {
    "test_frozen_cache.py",
    "test_gpu_recovery.py",
    "test_gpu_scheduling.py",
    "test_models.py",
    "test_notifications.py",
    "test_scoring.py",
}


def is_threaded(item):
    return item.path.parent.name in FOLDERS or item.path.name in FILES or "thread" in item.name


@pytest.hookimpl(tryfirst=True)  # before -m looks at the marks
def pytest_collection_modifyitems(items):
    for item in filter(is_threaded, items):
        item.add_marker("threaded")
