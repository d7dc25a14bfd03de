"""Folders that last no longer than their test. Each of the suite's hundreds of daemons sets 16 MB
aside, and some write far more, so keeping all until the end could fill a disk."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def scratch_folders(request, tmp_path_factory):
    """A function that makes folders. They are removed at the end, unless a test has failed."""
    folders, failures = [], request.session.testsfailed

    def make():
        folders.append(tmp_path_factory.mktemp("traind"))
        return folders[-1]

    yield make
    if request.session.testsfailed == failures:
        for folder in folders:
            shutil.rmtree(folder)


@pytest.fixture
def new_folder(request, tmp_path_factory):
    with scratch_folders(request, tmp_path_factory) as make:
        yield make


@pytest.fixture(scope="module")
def new_shared_folder(request, tmp_path_factory):
    with scratch_folders(request, tmp_path_factory) as make:
        yield make
