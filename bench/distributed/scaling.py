"""A model of a step on many hosts, with one worker and a fixed batch on each.

The compute is measured on one machine, the messages are those that the code sends, and the links
are assumed. It covers dense gradients, one micro-batch and no batch norm.
"""

import math
from dataclasses import dataclass

HOSTS = [2, 4, 8, 16, 32, 64]

BLOCK_BYTES = 512 << 10  # what a worker sums in a round: BLOCK_FLOATS in lib/optim/collector.c
# Gathered in every step: the vote on going on, and the sums of the loss and the accuracy.
SMALL_GATHERS_BYTES = [16, 32]


@dataclass(frozen=True)
class Link:
    gigabits: int  # a second, in each direction, for every host at once
    latency_us: int


LINKS = [Link(gigabits=10, latency_us=50), Link(gigabits=100, latency_us=5)]


@dataclass(frozen=True)
class Costs:
    host_batch: int
    gradient_bytes: int
    compute_ms: float  # one thread's step on a host's batch, the update included
    floor_ms: float  # its step on one example, which no smaller shard gets below
    pair_ms: float  # the step of two workers on one machine, each with a host's batch

    @property
    def local_ms(self) -> float:
        """Collecting, copying and summing, and waiting for the slower worker."""
        return max(self.pair_ms - self.compute_ms, 0)


def rounds(gradient_bytes: int, hosts: int) -> int:
    return math.ceil(gradient_bytes / hosts / BLOCK_BYTES)


def sent_bytes(gradient_bytes: int, hosts: int) -> float:
    """By one worker in a step: each other worker gets its block, and then this one's sum."""
    return (hosts - 1) * (2 * gradient_bytes / hosts + sum(SMALL_GATHERS_BYTES))


def latencies(gradient_bytes: int, hosts: int) -> int:
    """Every block is taken to wait for the one before it, and a small gather to use a tree."""
    blocks = 2 * (hosts - 1) * rounds(gradient_bytes, hosts)
    return blocks + len(SMALL_GATHERS_BYTES) * math.ceil(math.log2(hosts))


def step_ms(costs: Costs, hosts: int, link: Link) -> float:
    """Nothing overlaps. The local cost grows with the bytes that a worker copies and adds."""
    local = costs.local_ms * 2 * (hosts - 1) / hosts
    sending = 8 * sent_bytes(costs.gradient_bytes, hosts) / (1e6 * link.gigabits)
    waiting = latencies(costs.gradient_bytes, hosts) * link.latency_us / 1e3
    return costs.compute_ms + local + sending + waiting


def print_model(name: str, costs: Costs) -> None:
    print(
        f"\nA MODEL, not a measurement: {name} with one thread and {costs.host_batch} examples on "
        "each host, over assumed links.\n"
        f"Measured: {costs.compute_ms:.3g} ms of compute ({costs.floor_ms:.3g} ms on one example), "
        f"{costs.local_ms:.3g} ms more with two local workers, "
        f"{costs.gradient_bytes:,} bytes of gradients.\n"
    )
    heads = ["Hosts", "Rounds", "Sent by each, MB"]
    for link in LINKS:
        heads += [f"{link.gigabits} Gbit/s, {link.latency_us} us: step, ms", "Efficiency"]
    print(f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    size = costs.gradient_bytes
    for hosts in HOSTS:
        cells = [f"{hosts}", f"{rounds(size, hosts)}", f"{sent_bytes(size, hosts) / 1e6:.2f}"]
        for link in LINKS:
            step = step_ms(costs, hosts, link)
            cells += [f"{step:.1f}", f"{costs.compute_ms / step:.0%}"]
        print(f"| {' | '.join(cells)} |")
