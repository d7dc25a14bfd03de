"""Fixtures that run the real daemon. An unclean exit or a sanitizer's report fails the test."""

from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("support.harness", "support.onnx_export", "support.trainctl")

from support.harness import Daemon  # noqa: E402


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Keeps the worker's converted tables out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def starter(stack, new_folder):
    def start(**options):
        daemon = Daemon(new_folder(), **options)
        stack.callback(daemon.stop)
        return daemon.start()

    return start


@pytest.fixture
def start_daemon(new_folder):
    """Starts a fresh daemon with the options of `Daemon`; all are stopped after the test."""
    with ExitStack() as stack:
        yield starter(stack, new_folder)


@pytest.fixture
def daemon(start_daemon):
    """A fresh daemon with two threads."""
    return start_daemon()


@pytest.fixture(scope="module")
def shared_daemon(new_shared_folder):
    """One daemon for all the tests of a file that neither restart it nor leave jobs running."""
    with ExitStack() as stack:
        yield starter(stack, new_shared_folder)()
