"""Gives the mark `threaded` to the tests that ThreadSanitizer runs without --full.

Those are the tests in which the daemon does several things at once, and those which share out a
model's arithmetic among different numbers of threads. The others mostly repeat that arithmetic,
which takes fifty times as long there."""

from pathlib import Path

import pytest

CONCURRENT = [
    "api",
    "clients",
    "gpu/test_gpu_recovery.py",
    "gpu/test_gpu_scheduling.py",
    "jobs",
    "predict",
    "production/test_models.py",
    "production/test_notifications.py",
    "production/test_scoring.py",
    "recovery",
    "sweeps",
    "training/test_frozen_cache.py",
    "watching",
    "workers",
]


@pytest.hookimpl(tryfirst=True)  # before -m looks at the marks
def pytest_collection_modifyitems(items):
    paths = [(Path(__file__).parents[1] / name).resolve(strict=True) for name in CONCURRENT]
    for item in items:
        if "thread" in item.name or any(map(item.path.resolve().is_relative_to, paths)):
            item.add_marker("threaded")
