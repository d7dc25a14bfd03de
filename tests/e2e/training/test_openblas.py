"""An OpenBLAS that takes the processor for an older one, as it does with any unknown one."""

import platform

import pytest

from support.files import bits, final_weights
from support.harness import tiny_spec

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the cores are x86's")


@pytest.fixture
def start(start_daemon):
    def start_with(kernels, core):
        daemon = start_daemon(env={"TRAIND_KERNELS": kernels, "OPENBLAS_CORETYPE": core})
        info = daemon.get("/v1/info").expect(200)
        if "DYNAMIC_ARCH" not in info["blas"]:
            pytest.skip("this OpenBLAS is built for one processor")
        if info["kernels"] != kernels:
            pytest.skip(f"this processor has no {kernels}")
        assert core in info["blas"].split()
        return daemon

    return start_with


@pytest.mark.parametrize(
    ("kernels", "core", "advice"),
    [
        ("avx512", "Prescott", "SkylakeX"),
        ("avx512", "Haswell", "SkylakeX"),
        ("avx512", "SkylakeX", None),
        ("avx2", "Prescott", "Haswell"),
        ("avx2", "Sandybridge", "Haswell"),
        ("avx2", "Haswell", None),
        ("portable", "Prescott", None),
    ],
)
def test_one_warning_for_an_older_core(start, kernels, core, advice):
    daemon = start(kernels, core)
    daemon.run(tiny_spec())
    warnings = [line for line in daemon.log.splitlines() if "OpenBLAS" in line]
    assert len(warnings) == bool(advice)
    assert all(core in line and f"OPENBLAS_CORETYPE={advice}" in line for line in warnings)


def test_an_older_core_is_not_called(start):
    """Cores round differently, so the weights show which did the products."""
    layers = [{"type": "dense", "units": units} for units in (96, 96, 3)]
    spec = tiny_spec(
        model={"layers": layers}, data={"batch_size": 2}, optimizer={"learning_rate": 0.01}
    )

    def weights(kernels, core):
        daemon = start(kernels, core)
        return bits(final_weights(daemon, daemon.run(spec)))

    own = weights("avx512", "Prescott")
    assert own == weights("avx512", "Haswell")
    assert own != weights("avx512", "SkylakeX"), "the model has no product for OpenBLAS"
    assert weights("portable", "Prescott") != weights("portable", "Haswell")
