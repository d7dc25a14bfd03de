"""The option with which CI fails on a skip, tried on planted tests."""

import os
import subprocess
import sys

import pytest

from support.harness import REPOSITORY

PLANTED = {
    "in_a_test": "def test(): pytest.skip('needs chromium')",
    "by_a_mark": "@pytest.mark.skip(reason='later')\ndef test(): pass",
    "in_a_fixture": "@pytest.fixture\ndef f(): pytest.skip('no')\ndef test(f): pass",
    "of_a_file": "pytest.importorskip('no_such_module')",
    "of_a_failure": "@pytest.mark.xfail\ndef test(): assert False",
    "with_data_at_hand": "def test(): pytest.skip('TRAIND_TEST_DATA has no mnist')",
    "for_the_processor": "def test(): pytest.skip('this processor has no avx512')",
}


@pytest.mark.slow
def test_only_an_expected_skip_passes(tmp_path):
    for name, source in PLANTED.items():
        (tmp_path / f"test_{name}.py").write_text(f"import pytest\n{source}\n")
    env = os.environ | {
        "PYTHONPATH": str(REPOSITORY / "tests" / "e2e"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "TRAIND_TEST_DATA": "data",
    }
    command = [sys.executable, "-m", "pytest", "-p", "support.strict_skips", "--strict-skips"]
    command += ["-rfE", "--continue-on-collection-errors"]
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    summary = run.stdout.partition("short test summary")[2]
    assert run.returncode == 1, run.stdout + run.stderr
    assert {name for name in PLANTED if name not in summary} == {"for_the_processor"}
