"""Kills at random moments while models are published, files are scored and jobs are notified of."""

import random
import time

import pandas as pd
import pytest

from support.exports import orders, trees_spec
from support.faults import kill_amid
from support.harness import until
from support.production import Receiver, ask_model, put_model, scored_bytes, scoring_spec
from support.tables import briefly

ROWS = orders(3, 3).to_csv(index=False).encode()
LIVE_MAX = 4


class Client:
    def __init__(self, daemon, rng, first):
        self.daemon, self.rng, self.first = daemon, rng, first
        self.specs, self.ids, self.added = [], {}, []

    def send(self):
        for key, spec in enumerate(self.specs):
            if key not in self.ids:
                answer = self.daemon.post("/v1/jobs", spec, headers={"Idempotency-Key": str(key)})
                assert answer.status in (200, 201), answer.body
                self.ids[key] = answer.json["id"]

    def act(self):
        self.send()
        live = [job for job in self.daemon.rows("/v1/jobs") if not job["done"]]
        choice = self.rng.random()
        if len(live) < LIVE_MAX and choice < 0.3:
            self.specs.append(scoring_spec("fixed", "long.parquet", "id"))
        elif len(live) < LIVE_MAX:
            publish = {"model": "churn", "if_better": choice < 0.6}
            spec = trees_spec("train.csv", rounds=self.rng.randrange(1, 40))
            self.specs.append(spec | {"publish": publish})
        elif choice < 0.1:
            self.added.append(put_model(self.daemon, "fixed", job=self.first["id"])["version"])
        elif choice < 0.5:
            verb = self.rng.choice(["pause", "resume", "resume"])
            assert self.daemon.post(self.daemon.path(self.rng.choice(live), verb)).status in (
                200,
                409,
            )
        ask_model(self.daemon, "fixed", ROWS)
        time.sleep(self.rng.uniform(0, 0.02))


def check_versions(daemon, jobs):
    model = daemon.get("/v1/models/churn").expect(200)
    published = {job["published"]["version"]: job for job in jobs if job["published"]}
    published.pop(None, None)
    assert [(each["version"], each["job"]) for each in model["versions"]] == [
        (number, published[number]["id"]) for number in range(1, len(published) + 1)
    ]
    for number, job in published.items():
        answer = ask_model(daemon, "churn", ROWS, version=number)
        assert answer["predictions"] == daemon.predict(job, ROWS)
    for job in jobs:
        if "publish" in job["spec"] and not job["published"]["version"]:
            assert (
                job["spec"]["publish"]["if_better"] and "not better" in job["published"]["reason"]
            )


@pytest.mark.parametrize("kills", [8, pytest.param(60, marks=pytest.mark.full)])
def test_no_version_row_or_notification_is_lost(new_folder, start_daemon, kills):
    with Receiver(new_folder()) as receiver:
        daemon = start_daemon(**receiver.options)
        orders(500).to_csv(daemon.data_root / "train.csv", index=False)
        long = pd.concat([orders(1000, 1)] * 50).assign(id=range(50_000))
        long.to_parquet(daemon.data_root / "long.parquet", index=False)
        first = daemon.run(briefly(trees_spec("train.csv"), 1) | {"model": {"hidden": [512, 256]}})
        put_model(daemon, "fixed", job=first["id"])
        unbroken = scored_bytes(daemon, daemon.run(scoring_spec("fixed", "long.parquet", "id")))
        assert [int(line.split(b",")[0]) for line in unbroken.splitlines()[1:]] == list(long.id)

        rng = random.Random(kills)
        client = Client(daemon, rng, first)
        for _ in range(kills):
            kill_amid(daemon, client.act, rng.uniform(0, 0.6))

        client.specs.append(trees_spec("train.csv") | {"publish": {"model": "churn"}})
        client.send()
        for each in client.ids.values():
            daemon.post(daemon.path(each, "resume"))
        jobs = [daemon.wait(each) for each in client.ids.values()]
        assert any(job["attempt"] > 1 for job in jobs)
        for job in jobs:
            if job["spec"]["mode"] == "predict":
                assert job["step"] == job["total_steps"] == len(long)
                assert scored_bytes(daemon, job) == unbroken
        check_versions(daemon, jobs)
        versions = daemon.get("/v1/models/fixed").json["versions"]
        assert set(client.added) <= {each["version"] for each in versions}
        ended = {job["id"] for job in daemon.rows("/v1/jobs")}
        until(lambda: {job["id"] for job in receiver.jobs} == ended, "every notification")
        assert all(job in jobs for job in receiver.jobs if job["id"] in client.ids.values())
        assert not list(daemon.state_dir.rglob("*.tmp"))
