"""Small sweeps, and what must be the same of one whenever it is run."""

import hashlib

from safetensors.numpy import load

from support.harness import tiny_spec

RATE = "optimizer.learning_rate"
UNITS = "model.layers[0].units"


def sweep_spec(parameters=None, *, steps=90, patch=None, **sweep):
    """A network with a hidden layer, which is evaluated nine times."""
    parameters = parameters or {
        RATE: {"min": 1e-4, "max": 3, "scale": "log"},
        UNITS: {"min": 2, "max": 32},
    }
    layers = [{"type": "dense", "units": 8, "activation": "relu"}, {"type": "dense", "units": 3}]
    trainer = {"train_steps": steps, "eval_every_steps": steps // 9, "steps_per_loop": steps // 9}
    spec = tiny_spec(model={"layers": layers}, trainer=trainer)
    return spec | (patch or {}) | {"sweep": {"parameters": parameters} | sweep}


def endless_sweep(patch=None, **sweep):
    return sweep_spec(steps=9 * 10**10, patch=patch, **{"search": "random"} | sweep)


def trials_of(daemon, sweep):
    """Its jobs, by number."""
    jobs = daemon.rows("/v1/jobs", parent=sweep["id"], limit=1000)
    return sorted(jobs, key=lambda job: job["trial"])


def leaderboard(daemon, sweep, **query):
    return daemon.get(daemon.path(sweep, "trials"), **query).expect(200)


def weights_digest(daemon, job):
    tensors = load(daemon.export(job))
    return {name: hashlib.sha256(values.tobytes()).hexdigest() for name, values in tensors.items()}


def outcome(daemon, sweep):
    trials = [
        (job["trial"], job["parameters"], job["state"], job["reason"])
        + ((job["step"], job["best"]["value"]) if job["state"] == "succeeded" else ())
        for job in trials_of(daemon, sweep)
    ]
    return trials, daemon.job(sweep)["best"]["trial"], weights_digest(daemon, sweep)
