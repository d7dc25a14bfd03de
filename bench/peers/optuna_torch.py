"""The sweep of bench/service/sweeps.py in Optuna with PyTorch, as one of its processes.

The data is in memory, and nothing is saved, so it keeps no winner. With --tuned it also has
channels last, pooling before ReLU, fused SGD, no denormals and an allocator that keeps its pages.
"""

import argparse
import math
from functools import partial
from pathlib import Path

import optuna
import torch
from optuna.storages.journal import JournalFileBackend
from torch import nn

from bench.peers.allocator import keep_freed_memory
from bench.workloads.data import read_idx
from bench.workloads.sweep import BATCH_SIZE, EVALUATIONS, PARAMETERS, STEPS, TRIALS, VAL_EXAMPLES

EVAL_BATCH_SIZE = 100
TRUNCATED_DEVIATION = 0.8796  # of a standard normal that is cut off at 2
Examples = tuple[torch.Tensor, torch.Tensor]


def open_study(journal: Path, seed: int) -> optuna.Study:
    """The pruner has traind's rungs, at a ninth and a third of a trial."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(
        study_name="mnist",
        storage=optuna.storages.JournalStorage(JournalFileBackend(f"{journal}")),
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
        load_if_exists=True,
    )


def load(data: Path, name: str) -> Examples:
    images = torch.tensor(read_idx(data / f"{name}-images-idx3-ubyte.gz")).float() / 255
    labels = torch.tensor(read_idx(data / f"{name}-labels-idx1-ubyte.gz")).long()
    return images.unsqueeze(1), labels


def make_model(units: int, tuned: bool) -> nn.Module:
    def block(inputs: int, filters: int) -> nn.Module:
        rest = [nn.MaxPool2d(2), nn.ReLU(inplace=True)] if tuned else [nn.ReLU(), nn.MaxPool2d(2)]
        return nn.Sequential(nn.Conv2d(inputs, filters, 3), *rest)

    head = nn.Flatten(), nn.Linear(1600, units), nn.ReLU(), nn.Linear(units, 10)
    model = nn.Sequential(block(1, 32), block(32, 64), *head)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):  # as in traind, so that losses compare
            deviation = layer.weight[0].numel() ** -0.5 / TRUNCATED_DEVIATION
            nn.init.trunc_normal_(layer.weight, 0, deviation, -2 * deviation, 2 * deviation)
            nn.init.zeros_(layer.bias)
    return model.to(memory_format=torch.channels_last) if tuned else model


def evaluate(model: nn.Module, val: Examples) -> float:
    images, labels = (part[:VAL_EXAMPLES] for part in val)
    with torch.inference_mode():
        logits = torch.cat([model(batch) for batch in images.split(EVAL_BATCH_SIZE)])
        return float(nn.functional.cross_entropy(logits, labels))


def suggest(trial: optuna.Trial, path: str) -> float:
    each = PARAMETERS[path]
    number = trial.suggest_int if each["integer"] else trial.suggest_float
    return float(number(path, each["min"], each["max"], log=each["scale"] == "log"))


def objective(train: Examples, val: Examples, seed: int, tuned: bool, trial: optuna.Trial) -> float:
    rate, momentum, units = (suggest(trial, path) for path in PARAMETERS)
    torch.manual_seed(seed)
    model = make_model(int(units), tuned)
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=momentum, fused=tuned)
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
    parser.add_argument("--tuned", action="store_true")
    options = parser.parse_args()
    if options.tuned:
        keep_freed_memory()
        torch.set_flush_denormal(True)
    torch.set_num_threads(options.threads)
    study = open_study(options.journal, options.seed * 1000 + options.rank)
    train, val = (load(options.data, name) for name in ("train", "t10k"))
    run = partial(objective, train, val, options.seed, options.tuned)
    while len(study.trials) < TRIALS:
        study.optimize(run, n_trials=1)


if __name__ == "__main__":
    main()
