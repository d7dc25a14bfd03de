"""What the build asks for, and the Debian package as lintian judges it."""

import os
import subprocess

import pytest

from support.harness import BIN_DIR, REPOSITORY


@pytest.mark.full
def test_lintian_finds_no_error_but_the_missing_address(tmp_path):
    build = BIN_DIR.parent
    subprocess.run(["cpack", "-B", tmp_path], cwd=build, check=True, capture_output=True)
    (package,) = tmp_path.glob("traind_*.deb")
    command = ["lintian", "--allow-root", "--fail-on", "none", package]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    errors = {line.split()[2] for line in report.splitlines() if line.startswith("E:")}
    assert errors <= {"malformed-contact", "bogus-mail-host-in-debian-changelog"}, report
    assert "syntax-error-in-debian-changelog" not in report

    names = subprocess.check_output(["dpkg-deb", "--contents", package], text=True)
    for name in ("traind.8.gz", "traind-worker.1.gz", "trainctl.1.gz", "changelog.gz", "copyright"):
        assert f"/{name}\n" in names


@pytest.mark.slow
def test_a_library_that_is_too_old_is_named_when_configuring(tmp_path):
    (tmp_path / "jansson.pc").write_text("Name: jansson\nDescription: old\nVersion: 2.13.1\n")
    command = ["cmake", "-S", REPOSITORY, "-B", tmp_path / "build", "-G", "Ninja"]
    env = os.environ | {"PKG_CONFIG_PATH": str(tmp_path)}
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert run.returncode != 0
    assert "jansson" in run.stdout + run.stderr and "2.14" in run.stdout + run.stderr
