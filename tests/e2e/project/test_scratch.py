"""What the suite leaves on the disk, tried on planted tests."""

import os
import subprocess
import sys

import pytest

from support.harness import REPOSITORY

PLANTED = {
    "passes": "def test(new_folder): (new_folder() / 'passes').touch()",
    "fails": "def test(new_folder): (new_folder() / 'fails').touch(); assert False",
    "all_pass": "def test(new_shared_folder): (new_shared_folder() / 'all_pass').touch()",
    "one_fails": "def test(new_shared_folder): (new_shared_folder() / 'one_fails').touch()\n"
    "def test_later(): assert False",
}


@pytest.mark.slow
def test_only_a_failure_leaves_its_folders(tmp_path):
    for name, source in PLANTED.items():
        (tmp_path / f"test_{name}.py").write_text(source)
    env = os.environ | {
        "PYTHONPATH": str(REPOSITORY / "tests" / "e2e"),
        "PYTEST_ADDOPTS": "-p support.scratch --basetemp=scratch",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest"]
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "2 failed, 3 passed" in run.stdout, run.stdout + run.stderr
    assert {path.name for path in tmp_path.glob("scratch/*/*")} == {"fails", "one_fails"}
