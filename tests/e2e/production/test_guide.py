"""The commands and the units of docs/guides/production.md, on a warehouse that grows by a week."""

import configparser
import csv
import os
import subprocess
import sys

import duckdb
import pandas as pd
import pytest

from support.exports import orders
from support.harness import BIN_DIR, REPOSITORY, tiny_spec, until
from support.manual import blocks
from support.production import SECRET, Receiver

GUIDE = REPOSITORY / "docs/guides/production.md"
# DuckDB's Python package has no program.
DUCKDB = f"""#!{sys.executable}
import sys, duckdb
duckdb.connect(sys.argv[1]).execute(sys.argv[2])
"""
CURRENT = orders(50, 3).assign(churned=None)


def stock(folder, *history):
    frame = (
        pd.concat([*history, CURRENT]).drop(columns="spend").rename(columns={"id": "customer_id"})
    )
    with duckdb.connect(folder / "warehouse.db") as database:
        database.register("frame", frame.astype(dict.fromkeys(["churned", "plan"], object)))
        database.execute("CREATE OR REPLACE TABLE customers AS FROM frame")


def run(daemon, folder, script):
    path = os.pathsep.join([str(BIN_DIR), str(folder), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "TRAIND_STATE_DIR": str(daemon.state_dir)}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_units(folder):
    """Returns the command that the timer starts, once systemd has found no fault."""
    units = {}
    for text in blocks(GUIDE, "ini"):
        name = text.splitlines()[0].removeprefix("# ")
        units[name] = text.replace("/srv/churn", str(folder))
        (folder / name).write_text(units[name])
    command = ["systemd-analyze", "verify", *(folder / name for name in units)]
    assert "churn" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    service = configparser.ConfigParser()
    service.read_string(units["churn.service"])
    return service["Service"]["ExecStart"]


@pytest.mark.slow
def test_two_weeks(daemon, tmp_path):
    *first_week, second_week = blocks(GUIDE, "sh")
    (tmp_path / "duckdb").write_text(DUCKDB)
    (tmp_path / "duckdb").chmod(0o755)

    def scores():
        return list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))

    stock(tmp_path, orders(80, 1))
    assert run(daemon, tmp_path, "".join(first_week)).count("Worst examples") == 2
    before = scores()
    assert list(before[0]) == ["customer_id", "label", "p(no)", "p(yes)"]
    assert [row["customer_id"] for row in before] == list(CURRENT.id)

    retrain = install_units(tmp_path)
    run(daemon, tmp_path, retrain)
    assert (daemon.get("/v1/models/churn").json["version"], scores()) == (1, before)
    stock(tmp_path, orders(80, 1), orders(700, 2))
    assert "as version 2 of churn" in run(daemon, tmp_path, retrain)
    assert scores() != before

    assert "2 (current)" in run(daemon, tmp_path, second_week)
    run(daemon, tmp_path, next(block for block in first_week if "trainctl score" in block))
    assert scores() == before


def test_the_receivers_check_of_a_signature(start_daemon, tmp_path):
    names = {}
    exec(blocks(REPOSITORY / "docs/reference/notifications.md", "python")[0], names)
    with Receiver(tmp_path) as receiver:
        start_daemon(**receiver.options).run(tiny_spec())
        body, signature = until(lambda: receiver.signed, "a notification")[0]
    assert names["is_from_traind"](body, signature, SECRET)
    assert not names["is_from_traind"](body + b" ", signature, SECRET)
