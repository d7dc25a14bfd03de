"""The units, the protocols that systemd speaks, the man pages and the Debian package."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.harness import BIN_DIR, REPOSITORY, Daemon, endless_spec, tiny_spec, until

UNITS = REPOSITORY / "systemd"


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}")


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


class Launched(Daemon):
    """A daemon that another program starts."""

    launcher = ()

    def command(self):
        return [*map(str, self.launcher), *super().command()]


@pytest.fixture
def short_path():
    """pytest's own folders can be too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def manager(short_path):
    """A socket that takes notifications, as systemd's does."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(short_path / "notify"))
        listener.settimeout(20)
        yield listener


def hear(manager):
    return dict(line.split("=", 1) for line in manager.recv(4096).decode().splitlines())


# The units


@needs("systemd-analyze")
def test_the_units_verify(tmp_path):
    for name in ("traind.service", "traind.socket"):
        unit = (UNITS / name).read_text()
        (tmp_path / name).write_text(unit.replace("ExecStart=", f"ExecStart={BIN_DIR}/"))
    said = output("systemd-analyze", "verify", "--man=no", *tmp_path.iterdir())
    assert "traind" not in said  # a misspelt key is only a warning


@needs("systemd-analyze")
def test_the_service_is_hardened():
    said = output("systemd-analyze", "security", "--offline=true", UNITS / "traind.service")
    assert float(re.search(r"exposure level for traind.service: ([\d.]+)", said)[1]) <= 2.0


def test_the_service_suits_workers():
    unit = (UNITS / "traind.service").read_text()
    settings = dict(re.findall(r"^(\w+)=(.*)", unit, re.M))
    assert settings["OOMPolicy"] == "continue"
    assert "AF_NETLINK" in settings["RestrictAddressFamilies"].split()


def calls_allowed():
    groups = {}
    for block in output("systemd-analyze", "syscall-filter").split("\n\n"):
        if words := re.findall(r"^\s*([@\w-]+)$", block, re.M):
            groups[words[0]] = words[1:]

    def expand(names):
        return {call for n in names for call in (expand(groups[n]) if n[0] == "@" else [n])}

    allowed = set()
    unit = (UNITS / "traind.service").read_text()
    for denies, names in re.findall(r"^SystemCallFilter=(~?)(.*)", unit, re.M):
        allowed = allowed - expand(names.split()) if denies else allowed | expand(names.split())
    return allowed


@pytest.mark.slow  # LeakSanitizer cannot run under a tracer
@needs("systemd-analyze", "strace")
def test_the_filter_allows_every_call_that_the_daemon_makes(tmp_path, short_path):
    daemon = Launched(tmp_path, args=["--socket", short_path / "socket"])
    daemon.launcher = ["strace", "-D", "-f", "-o", tmp_path / "trace"]
    daemon.start()
    try:
        evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": "m"})
        layers = [{"type": "dense", "units": 512}, {"type": "dense", "units": 3}]
        daemon.download(daemon.run(tiny_spec(model_dir="m", model={"layers": layers})))
        daemon.wait(evaluator)
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: "reloaded" in daemon.log, "a reload")
    finally:
        daemon.stop()
    trace = (tmp_path / "trace").read_text()
    made = set(re.findall(r"^\d+ +(\w+)\(", trace, re.M))
    assert {"accept4", "fsync", "pread64"} <= made
    assert made - calls_allowed() <= {"fchown"}  # SQLite calls that only as root
    assert "PROT_WRITE|PROT_EXEC" not in trace


@pytest.mark.slow
@needs("systemd-analyze", "strace")
def test_the_filter_allows_every_call_that_workers_make(tmp_path):
    daemon = Launched(tmp_path, args=["--mpi-options", "--bind-to socket:overload-allowed"])
    daemon.launcher = ["strace", "-D", "-f", "-o", tmp_path / "trace"]
    daemon.start()
    try:
        daemon.run(tiny_spec(workers=2))
    finally:
        daemon.stop()
    made = set(re.findall(r"^\d+ +(\w+)\(", (tmp_path / "trace").read_text(), re.M))
    assert "sched_setaffinity" in made
    assert made - calls_allowed() <= {"fchown"}


def test_every_line_of_the_sample_configuration_is_understood(tmp_path):
    sample = re.sub(r"^#(?=\S)", "", (UNITS / "traind.conf").read_text(), flags=re.M)
    (tmp_path / "conf").write_text(sample + "sentinel = 1\n")
    result = subprocess.run(
        [BIN_DIR / "traind", "--config", tmp_path / "conf"], capture_output=True
    )
    assert b'unknown key "sentinel"' in result.stderr


# The protocols


def test_readiness_reloads_and_the_stop_are_told(start_daemon, manager):
    daemon = start_daemon(env={"NOTIFY_SOCKET": manager.getsockname()})
    ready = {"READY": "1", "STATUS": f"Listening on {daemon.url}"}
    assert hear(manager) == ready
    daemon.wait_for_step(daemon.submit(endless_spec()), 1)

    daemon.process.send_signal(signal.SIGHUP)
    assert [hear(manager), hear(manager)] == [{"RELOADING": "1"}, ready]
    (daemon.state_dir / "token").write_text("short")
    daemon.process.send_signal(signal.SIGHUP)
    assert hear(manager) == {"RELOADING": "1"}
    failed = hear(manager)
    assert failed["READY"] == "1"
    assert "reload failed" in failed["STATUS"]

    daemon.stop()
    assert hear(manager)["STOPPING"] == "1"
    assert hear(manager) == {"EXTEND_TIMEOUT_USEC": "30000000"}


def test_the_watchdog_is_fed(start_daemon, manager):
    daemon = start_daemon(env={"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "200000"})
    assert "READY" in hear(manager)
    assert [hear(manager) for _ in range(3)] == [{"WATCHDOG": "1"}] * 3
    manager.close()
    daemon.get("/healthz").expect(200)


@needs("systemd-socket-activate", "curl")
def test_socket_activation(tmp_path, short_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    path = short_path / "socket"
    daemon = Launched(tmp_path, args=["--socket", short_path / "unused"])
    passed = [f"-E{name}" for name in os.environ if name.endswith("SAN_OPTIONS")]
    daemon.launcher = ["systemd-socket-activate", *passed, "-l", address, "-l", path]
    with daemon.log_path.open("w") as log:
        daemon.process = subprocess.Popen(daemon.command(), stderr=log)
    try:
        until(lambda: f"Listening on {path}" in daemon.log, "the sockets")
        assert not daemon.state_dir.exists()
        assert '"ok"' in output("curl", "-sf", "--noproxy", "*", f"http://{address}/healthz")
        assert "threads" in output(
            "curl", "-sf", "--noproxy", "*", "--unix-socket", path, "localhost/v1/info"
        )
        assert (daemon.state_dir / "address").read_text() == f"http://{address}\n"
        assert list(short_path.iterdir()) == [path]
    finally:
        daemon.stop()
    assert path.exists()


@pytest.mark.parametrize(("offset", "start"), [(0, "<3>unknown"), (1, r"\S+Z traind: error: ")])
def test_lines_for_the_journal_have_a_priority_and_no_time(tmp_path, offset, start):
    with (tmp_path / "log").open("w") as log:
        status = os.fstat(log.fileno())
        stream = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino + offset}"}
        subprocess.run([BIN_DIR / "traind", "--nonsense"], stderr=log, env=os.environ | stream)
    assert re.match(start, (tmp_path / "log").read_text())


# The man pages and the package


@needs("groff")
@pytest.mark.parametrize("page", ["traind.8", "traind-worker.1"])
def test_a_man_page_has_the_options_of_the_help(page):
    path = REPOSITORY / "man" / page
    assert output("groff", "-man", "-ww", "-z", path) == ""
    documented = re.findall(
        r'^\.TP\n\.BI? (--[\w-]+)(?: "( .*)")?', path.read_text().replace("\\-", "-"), re.M
    )
    shown = output(BIN_DIR / path.stem, "--help")
    assert set(documented) == set(re.findall(r"(?:^  |, )(--[\w-]+)( [A-Z:=]+)?", shown, re.M))
    assert ("--threads", " N") in documented


@pytest.mark.slow
@needs("cpack", "dpkg-deb", "dpkg-shlibdeps", "systemd-sysusers")
def test_the_debian_package(tmp_path):
    output("cpack", "-B", tmp_path, cwd=BIN_DIR.parent)
    (package,) = tmp_path.glob("traind_*.deb")
    root = tmp_path / "root"
    output("dpkg-deb", "--raw-extract", package, root)

    for pattern in (
        *("usr/lib/systemd/system/traind.service", "usr/lib/systemd/system/traind.socket"),
        *("usr/share/man/man8/traind.8.gz", "usr/share/man/man1/traind-worker.1.gz"),
        *("usr/lib/**/libtraind.so.*", "usr/include/traind/traind.h", "etc/traind/traind.conf"),
    ):
        assert list(root.glob(pattern)), pattern
    for program in ("traind", "traind-worker"):
        assert output(root / "usr/bin" / program, "--version").startswith(f"{program} ")
    assert (root / "DEBIAN/conffiles").read_text() == "/etc/traind/traind.conf\n"
    assert all(os.access(root / "DEBIAN" / s, os.X_OK) for s in ("postinst", "prerm", "postrm"))
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ("libmicrohttpd", "libopenblas", "libsystemd", "libuv"))
    assert "'traind'" in output("systemd-sysusers", "--dry-run", "--root", root)
