"""Compares the speed of traind and its peers on a workload. They take turns on the same cores."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import median

from bench.common.jobs import count_parameters, job_spec
from bench.common.report import print_table, spread
from bench.training.turns import (
    Daemon,
    FreshDaemons,
    Peak,
    Setup,
    start_daemon,
    start_peer,
    take_turns,
)
from bench.workloads.data import data_folder
from bench.workloads.definitions import PEERS, WORKLOADS, Start
from bench.workloads.flops import step_flops

LOSS_TOLERANCE = 0.25  # the contenders draw their own weights and batches
QUICKLY_SAVED = 1_000_000  # parameters
RAGGED_TURNS = 4  # times as long as others, to hold several batches, which differ in cost


@dataclass(frozen=True)
class Result:
    name: str
    step_ms: dict[str, float]  # the medians
    peak_share: float
    peak_bytes: int
    unlike_losses: list[str]  # the peers whose loss is unlike traind's

    @property
    def ratio(self) -> float:
        return (
            min(self.step_ms[peer] for peer in WORKLOADS[self.name].peers) / self.step_ms["traind"]
        )


def measure(
    setup: Setup, name: str
) -> tuple[dict[str, Start], dict[str, list[float]], list[float]]:
    """Each contender's warm-up and its step in each turn, and the peak in each round."""
    workload = replace(WORKLOADS[name], precision=setup.precision)
    if workload.ragged:
        setup = replace(setup, turn_seconds=RAGGED_TURNS * setup.turn_seconds)
    with ExitStack() as stack:
        data = stack.enter_context(data_folder(workload, setup.mnist))
        parameters = count_parameters(setup.traind, workload, data)
        daemon: Daemon | FreshDaemons
        if parameters > QUICKLY_SAVED:
            daemon = FreshDaemons(setup, data, workload)
            losses = daemon.losses
        else:
            daemon = stack.enter_context(start_daemon(setup, data, job_spec(workload, 0)))
            losses = daemon.warm_up(workload)
        peers = []
        for who in workload.peers:
            print(f"{name}: warming up {who}", file=sys.stderr)
            peers.append(stack.enter_context(start_peer(setup, who, name, data)))
            if (theirs := peers[-1].start.parameters) != parameters:
                raise SystemExit(f"{name} has {parameters} parameters, but {theirs} in {who}")

        peak = Peak(setup, daemon.info["kernels"])
        take_turns(setup, [peak, daemon, *peers])
        own = Start(daemon.info["version"], parameters, losses, daemon.peak_bytes())
        starts = {"traind": own} | {peer.name: peer.start for peer in peers}
        times = {"traind": daemon.step_ms()} | {peer.name: peer.step_ms() for peer in peers}
        return starts, times, peak.flops


def compare(setup: Setup, name: str) -> Result:
    starts, times, peaks = measure(setup, name)
    flops, own = step_flops(WORKLOADS[name]), starts["traind"]
    medians = {who: median(values) for who, values in times.items()}
    shares = {who: 1e3 * flops / ms / median(peaks) for who, ms in medians.items()}
    print_table(
        [name, "Step, ms", "Against traind", "Share of peak", "Peak memory, MB", "Warm-up loss"],
        (
            [
                f"{who} {start.version}",
                spread(times[who]),
                f"{medians[who] / medians['traind']:.2f}",
                f"{shares[who]:.1%}",
                f"{start.peak_bytes / 1e6:.0f}",
                " to ".join(f"{loss:.2f}" for loss in start.losses),
            ]
            for who, start in starts.items()
        ),
    )
    print(
        f"\n{name}: {own.parameters:,} parameters, {flops / 1e9:.4g} GFLOP a step, and an FMA peak "
        f"of {spread([peak / 1e9 for peak in peaks], '.0f')} GFLOP/s.",
        flush=True,
    )
    loss = own.losses[-1]
    unlike = [who for who in starts if abs(starts[who].losses[-1] - loss) > LOSS_TOLERANCE * loss]
    return Result(name, medians, shares["traind"], own.peak_bytes, unlike)


def summarise(result: Result) -> list[str]:
    times = {who: f"{ms:.4g}" for who, ms in result.step_ms.items()}
    return [
        result.name,
        *(times.get(who, "") for who in ["traind", *PEERS]),
        f"{result.ratio:.2f}",
        f"{result.peak_share:.1%}",
        f"{result.peak_bytes / 1e6:.0f}",
    ]


def print_summary(results: list[Result]) -> None:
    times = [f"{who}, ms" for who in ["traind", *PEERS]]
    print_table(
        ["Workload", *times, "Against the fastest", "Share of peak", "Peak memory, MB"],
        map(summarise, results),
    )
    for result in results:
        for peer in result.unlike_losses:
            print(f"\nWarning: in {result.name}, the loss of {peer} is unlike traind's.")
