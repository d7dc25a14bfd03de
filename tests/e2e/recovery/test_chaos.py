"""Kills at random moments, among random requests, with jobs in every state."""

import random
import time
from dataclasses import dataclass

import pytest

from support.faults import kill_amid
from support.files import bits, final_weights, history, weights
from support.harness import diverging_spec, tiny_spec, until

SPEC = tiny_spec(
    data={"batch_size": 32, "eval": {"examples": 8192}},
    model={
        "layers": [
            {"type": "dense", "units": 64},
            {"type": "batch_norm", "activation": "relu"},
            {"type": "dropout", "rate": 0.2},
            {"type": "dense", "units": 3},
        ]
    },
    optimizer={"type": "adamw", "learning_rate": 0.01, "weight_decay": 0.01},
    stages=[{"train_steps": 900}, {"train_steps": 900, "optimizer": {"learning_rate": 0.002}}],
    trainer={
        "train_steps": None,
        "steps_per_loop": 25,
        "steps_per_epoch": 300,
        "eval_every_steps": 50,
        "checkpoint_every_steps": 100,
        "keep_last": 20,
    },
)
LIVE_MAX = 6


@dataclass
class Order:
    """A job as its client knows it."""

    spec: dict
    id: str | None = None  # once it is acknowledged
    may_be_cancelled: bool = False
    promised: str | None = None  # a state that only the client can change
    label: str | None = None


class Client:
    def __init__(self, daemon, rng):
        self.daemon, self.rng, self.orders = daemon, rng, []

    def send_orders(self):
        for number, order in enumerate(self.orders):
            if not order.id:
                headers = {"Idempotency-Key": str(number)}
                answer = self.daemon.post("/v1/jobs", order.spec, headers=headers)
                assert answer.status in (200, 201), answer.body
                order.id = answer.json["id"]

    def order_more(self):
        model_dir = f"run-{len(self.orders)}"
        if self.rng.random() < 0.15:
            self.orders.append(Order(diverging_spec()))
            return
        self.orders.append(Order(SPEC | {"model_dir": model_dir, "if_exists": "replace"}))
        if self.rng.random() < 0.4:
            self.orders.append(Order({"mode": "continuous_eval", "model_dir": model_dir}))

    def ask(self, order, verb):
        order.promised = None
        order.may_be_cancelled |= verb == "cancel"
        answer = self.daemon.post(self.daemon.path(order.id, verb))
        assert answer.status in (200, 409), answer.body
        if answer.status == 200 and verb != "resume":
            order.promised = answer.json["state"]

    def patch(self, order):
        label, order.label = str(self.rng.random()), None
        body = {"priority": self.rng.randrange(3), "labels": {"last": label}}
        self.daemon.request("PATCH", self.daemon.path(order.id), body).expect(200)
        order.label = label

    def act(self):
        self.send_orders()
        live = {job["id"] for job in self.daemon.rows("/v1/jobs") if not job["done"]}
        if len(live) < LIVE_MAX:
            self.order_more()
            return
        order = self.rng.choice([order for order in self.orders if order.id in live])
        (verb,) = self.rng.choices(["pause", "resume", "patch", "cancel"], [10, 25, 10, 1])
        if verb == "patch":
            self.patch(order)
        else:
            self.ask(order, verb)
        time.sleep(self.rng.uniform(0, 0.02))

    def check_promises(self):
        jobs = {job["id"]: job for job in self.daemon.rows("/v1/jobs")}
        for order in self.orders:
            if order.id:
                assert order.promised in (None, jobs[order.id]["state"])
                assert order.label in (None, jobs[order.id]["labels"].get("last"))


def outline(daemon, job):
    """The events that are told once, however often the job is restarted."""
    events = daemon.events(job)
    return [event["step"] for event in events if event["type"] == "checkpoint"], {
        event["step"] for event in events if event["type"] == "epoch_end"
    }


def check_trainer(daemon, job, unbroken):
    assert job["best"] == unbroken["best"]
    assert history(daemon, job) == history(daemon, unbroken)
    assert outline(daemon, job) == outline(daemon, unbroken)
    assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, unbroken))
    ours, theirs = (daemon.model_dir(each) / "exports/best.safetensors" for each in (job, unbroken))
    assert bits(weights(ours)) == bits(weights(theirs))


def check_evaluator(daemon, job, unbroken):
    def scores(job):
        return [(row["step"], row["values"]) for row in daemon.metrics(job, split="val")]

    saved = len(list(daemon.model_dir(job).glob("checkpoints/*")))
    assert scores(job) == [row for row in scores(unbroken) if row[0] % 100 == 0][:saved]


@pytest.mark.parametrize("kills", [8, pytest.param(50, marks=pytest.mark.full)])
def test_kills_at_random_moments_lose_nothing(start_daemon, kills):
    daemon = start_daemon(args=["--min-run", "1"])
    unbroken = daemon.run(SPEC)
    moments = random.Random(kills)
    client = Client(daemon, random.Random(kills))
    for _ in range(kills):
        kill_amid(daemon, client.act, moments.uniform(0, 0.5))
        client.check_promises()

    client.send_orders()
    for order in client.orders:
        client.ask(order, "resume")
    jobs = [daemon.wait(order.id, None) for order in client.orders]
    assert len(daemon.rows("/v1/jobs")) == len(jobs) + 1
    assert any(job["attempt"] > 1 for job in jobs)
    for order, job in zip(client.orders, jobs, strict=True):
        if job["state"] == "cancelled":
            assert order.may_be_cancelled
        elif "model_dir" not in order.spec:
            assert job["reason"] == "diverged"
        else:
            assert job["state"] == "succeeded", job["error"]
            (check_trainer if "stages" in order.spec else check_evaluator)(daemon, job, unbroken)
    assert not list(daemon.state_dir.rglob("*.tmp"))
    until(lambda: daemon.get("/v1/info").json["memory_bytes_in_use"] == 0, "memory to be free")
    print(f"{len(jobs)} jobs, {sum(job['attempt'] - 1 for job in jobs)} restarts")
