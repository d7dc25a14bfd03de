"""Runs the real trainctl, and names its exit statuses."""

import json
import os
import subprocess

from support.harness import BIN_DIR, DEADLINE_SECONDS, SANITIZER_REPORT

FAILED, USAGE, REFUSED, UNREACHABLE, DIFFERENT = 1, 2, 3, 4, 5
TRAINCTL = BIN_DIR / "trainctl"


class Trainctl:
    """Runs trainctl in `folder`. Unless told otherwise, it is pointed at `state_dir`."""

    def __init__(self, folder, state_dir):
        self.folder, self.state_dir = folder, state_dir

    def environment(self, variables=None):
        clean = {key: value for key, value in os.environ.items() if not key.startswith("TRAIND_")}
        own = {"TRAIND_STATE_DIR": self.state_dir} if variables is None else variables
        return clean | {key: str(value) for key, value in own.items()}

    def __call__(self, *words, status=0, stdin="", env=None):
        done = subprocess.run(
            [TRAINCTL, *map(str, words)],
            input=stdin if isinstance(stdin, str) else json.dumps(stdin),
            capture_output=True,
            encoding="utf-8",
            cwd=self.folder,
            env=self.environment(env),
            timeout=DEADLINE_SECONDS,
        )
        assert not SANITIZER_REPORT.search(done.stderr), done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def start(self, *words, stdout=subprocess.PIPE, **variables):
        return subprocess.Popen(
            [TRAINCTL, *words],
            stdout=stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            env=self.environment() | variables,
        )
