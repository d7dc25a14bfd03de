"""A test that takes `gpu` runs on a simulated GPU, and with scripts/test --gpu on a real one."""

import pytest

from support.gpus import Pair, simulated
from support.harness import Daemon


@pytest.fixture(scope="module", params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """The environment that gives a daemon that GPU."""
    return simulated() if request.param == "simulated" else {}


@pytest.fixture(scope="module")
def pair(gpu, new_shared_folder):
    """Files go under the data root of its `gpu`."""
    ours = Daemon(new_shared_folder(), env=gpu)
    plain = Daemon(new_shared_folder(), env={"TRAIND_KERNELS": "plain"})
    plain.data_root, plain.data_roots = ours.data_root, ours.data_roots
    try:
        yield Pair(ours.start(), plain.start())
    finally:
        ours.stop()
        plain.stop()
