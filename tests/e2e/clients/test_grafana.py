"""The files in clients/grafana, against a real Prometheus that scrapes the real daemon."""

import http.client
import json
import os
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlencode, urlsplit

import pytest

from support.harness import REPOSITORY, tiny_spec, until

pytestmark = pytest.mark.slow

FOLDER = REPOSITORY / "clients/grafana"
DASHBOARD = (FOLDER / "dashboard.json").read_text()
RULES = FOLDER / "traind.rules.yml"

UP, THREADS, STEP = "up{}", "traind_threads_in_use{}", 'traind_job_step{job_id="a"}'
FAILED, QUEUED, SUCCEEDED = (
    f'traind_jobs{{state="{s}"}}' for s in ("failed", "queued", "succeeded")
)
FULL, ABSENT = (f'traind_http_requests_total{{status="{status}"}}' for status in (507, 404))

# By alert: whether it fires at minute 60, given series with one value a minute. "1x60" is 61 ones.
CASES = {
    "TraindDown": [(True, {UP: "1x50 0x9"}), (False, {UP: "1x57 0x2"}), (False, {UP: "1x60"})],
    "TraindJobFailed": [
        (True, {FAILED: "3x55 4x4"}),
        (True, {FAILED: "3x50 0x4 1x4"}),
        (False, {FAILED: "3x30 4x29"}),
        (False, {FAILED: "3x55 2x4", SUCCEEDED: "0+1x60"}),
    ],
    "TraindQueueStuck": [
        (True, {QUEUED: "2x60", THREADS: "2x40 0x19"}),
        (False, {QUEUED: "2x60", THREADS: "2x55 0x4"}),
        (False, {QUEUED: "0x60", THREADS: "0x60"}),
    ],
    "TraindNoProgress": [
        (True, {THREADS: "2x60", STEP: "0+5x20 100x39", SUCCEEDED: "1x60"}),
        (False, {THREADS: "2x60", STEP: "0+5x40 200x19"}),
        (False, {THREADS: "2x60", STEP: "100x60", SUCCEEDED: "0+1x60"}),
        (False, {THREADS: "0x60", STEP: "100x60"}),
    ],
    "TraindServerErrors": [
        (True, {UP: "1x60", FULL: "1x55 2x4"}),
        (True, {UP: "1x60", FULL: "_x56 1x4"}),
        (False, {UP: "_x56 1x4", FULL: "_x56 1x4"}),
        (False, {UP: "1x60", FULL: "_x20 1x40", ABSENT: "0+1x60"}),
    ],
}


def tool(name):
    if not (found := shutil.which(name, path=f"{os.environ['PATH']}:{REPOSITORY}/build-tools")):
        pytest.skip(f"{name} is missing; scripts/test fetches it")
    return found


def replaced(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


@contextmanager
def prometheus(folder, daemon):
    """Runs the shipped configuration, aimed at `daemon` and sped up. Yields a caller of its API."""
    config = (FOLDER / "prometheus.yml").read_text()
    config = replaced(config, "127.0.0.1:8470", urlsplit(daemon.url).netloc)
    (folder / "prometheus.yml").write_text(replaced(config, "15s", "1s"))
    shutil.copy(RULES, folder)
    shutil.copy(daemon.state_dir / "token.readonly", folder / "traind.token")
    command = [tool("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
    log = folder / "prometheus.log"
    with log.open("wb") as file:
        server = subprocess.Popen(
            [*command, "--web.listen-address=127.0.0.1:0"], cwd=folder, stderr=file
        )

    def address_once_ready():
        text = log.read_text()
        assert server.poll() is None, text
        return "Server is ready" in text and re.search(r"address=(127\.0\.0\.1:[1-9]\d*)\s", text)

    def ask(path, **query):
        with closing(http.client.HTTPConnection(address)) as connection:
            connection.request("GET", f"/api/v1/{path}?{urlencode(query)}")
            answer = json.load(connection.getresponse())
        assert answer["status"] == "success", (query, answer)
        return answer["data"]

    try:
        address = until(address_once_ready, "Prometheus to start")[1]
        yield ask
    finally:
        server.kill()
        server.wait()


def test_prometheus_scrapes_the_daemon_and_every_panel_has_data(daemon, tmp_path):
    job = daemon.run(tiny_spec(name="tiny"))
    daemon.get("/v1/jobs/none").error(404)
    instance = urlsplit(daemon.url).netloc
    chosen = {"instance": instance, "name": ".*", "metric": "accuracy", "__rate_interval": "1m"}
    dashboard = json.loads(DASHBOARD)

    def filled(query):
        return re.sub(r"\$(\w+)", lambda match: chosen[match[1]], query)

    with prometheus(tmp_path, daemon) as ask:

        def values(query):
            return [float(each["value"][1]) for each in ask("query", query=filled(query))["result"]]

        until(lambda: values("sum_over_time(up[1m]) >= 2"), "the two scrapes that a rate needs", 40)
        (target,) = ask("targets")["activeTargets"]
        assert (target["labels"]["job"], target["labels"]["instance"]) == ("traind", instance)
        (group,) = ask("rules")["groups"]
        assert [rule["name"] for rule in group["rules"]] == list(CASES)

        shown = {}
        for panel in dashboard["panels"]:
            shown[panel["title"]] = [values(target["expr"]) for target in panel["targets"]]
            assert all(shown[panel["title"]]), panel["title"]
        assert shown["Progress"] == [[1]] and shown["Threads"][1] == [daemon.threads]
        assert job["metrics"]["val"]["loss"] in shown["Loss"][0]

        offered = {}
        for variable in dashboard["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            offered[label] = ask(f"label/{label}/values", **{"match[]": filled(series)})
        assert (offered["instance"], offered["name"]) == ([instance], ["tiny"])
        assert "accuracy" in offered["metric"]

        in_rules = set(re.findall(r"traind_\w+", RULES.read_text()))
        assert in_rules <= set(ask("label/__name__/values"))


def test_each_alert_fires_and_stays_quiet_when_it_should(tmp_path):
    def case(alert, fires, inputs):
        series = [
            {"series": name.replace("{", '{job="traind",instance="here",'), "values": values}
            for name, values in inputs.items()
        ]
        check = {
            "expr": f'count by (instance) (ALERTS{{alertname="{alert}",alertstate="firing"}})',
            "eval_time": "60m",
            "exp_samples": [{"labels": '{instance="here"}', "value": 1}] if fires else [],
        }
        return {
            "name": f"{alert} {inputs}",
            "interval": "1m",
            "input_series": series,
            "promql_expr_test": [check],
        }

    tests = [case(alert, *each) for alert, cases in CASES.items() for each in cases]
    path = tmp_path / "tests.yml"  # JSON is YAML
    path.write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    subprocess.run([tool("promtool"), "test", "rules", path], check=True)
