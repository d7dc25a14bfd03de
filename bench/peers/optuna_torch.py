"""The sweep of bench/service/sweeps.py in Optuna with PyTorch, as one of its processes.

It gives the peer what a careful user would: the data in memory, channels last, fused SGD and an
allocator that keeps its pages. It writes no checkpoint, so it also keeps no winner."""

import argparse
import math
from functools import partial
from pathlib import Path

import optuna
import torch
from torch import nn

from bench.peers.allocator import keep_freed_memory
from bench.workloads.data import read_idx
from bench.workloads.sweep import BATCH_SIZE, EVALUATIONS, PARAMETERS, STEPS, TRIALS, VAL_EXAMPLES

EVAL_BATCH_SIZE = 250
Examples = tuple[torch.Tensor, torch.Tensor]


def open_study(journal: Path, seed: int) -> optuna.Study:
    """The pruner has traind's rungs, at a ninth and a third of a trial."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(
        study_name="mnist",
        storage=optuna.storages.JournalStorage(
            optuna.storages.journal.JournalFileBackend(f"{journal}")
        ),
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
        load_if_exists=True,
    )


def load(data: Path, name: str) -> Examples:
    images = torch.tensor(read_idx(data / f"{name}-images-idx3-ubyte.gz")).float() / 255
    labels = torch.tensor(read_idx(data / f"{name}-labels-idx1-ubyte.gz")).long()
    return images.unsqueeze(3).permute(0, 3, 1, 2), labels


def make_model(units: int) -> nn.Module:
    """Pooling before ReLU gives the same function with less work."""
    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.MaxPool2d(2), nn.ReLU(inplace=True)),
        *(nn.Conv2d(32, 64, 3), nn.MaxPool2d(2), nn.ReLU(inplace=True)),
        *(nn.Flatten(), nn.Linear(1600, units), nn.ReLU(inplace=True), nn.Linear(units, 10)),
    )
    return model.to(memory_format=torch.channels_last)


def evaluate(model: nn.Module, val: Examples) -> float:
    images, labels = (part[:VAL_EXAMPLES] for part in val)
    with torch.inference_mode():
        logits = torch.cat([model(batch) for batch in images.split(EVAL_BATCH_SIZE)])
        return float(nn.functional.cross_entropy(logits, labels))


def suggest(trial: optuna.Trial, path: str) -> float:
    each = PARAMETERS[path]
    number = trial.suggest_int if each["integer"] else trial.suggest_float
    return float(number(path, each["min"], each["max"], log=each["scale"] == "log"))


def objective(train: Examples, val: Examples, seed: int, trial: optuna.Trial) -> float:
    rate, momentum, units = (suggest(trial, path) for path in PARAMETERS)
    torch.manual_seed(seed)
    model = make_model(int(units))
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=momentum, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    best = math.inf
    for step, rows in enumerate(torch.randperm(len(train[1])).split(BATCH_SIZE)[:STEPS], 1):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(train[0][rows]), train[1][rows])
        if not loss.isfinite():
            return math.nan
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % (STEPS // EVALUATIONS) == 0:
            best = min(best, evaluate(model, val))
            trial.report(best, step // (STEPS // EVALUATIONS))
            if step < STEPS and trial.should_prune():
                raise optuna.TrialPruned
    return best


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in "data", "journal":
        parser.add_argument(name, type=Path)
    for name in "seed", "threads", "rank":
        parser.add_argument(name, type=int)
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)
    study = open_study(options.journal, options.seed * 1000 + options.rank)
    run = partial(objective, load(options.data, "train"), load(options.data, "t10k"), options.seed)
    while len(study.trials) < TRIALS:
        study.optimize(run, n_trials=1)


if __name__ == "__main__":
    main()
