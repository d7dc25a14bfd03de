"""The command-line options and the printed tables of the benchmarks with peers."""

import argparse
import os
import platform
import statistics
from collections.abc import Iterable
from pathlib import Path


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser(
    program: str, description: str, names: list[str], rounds: int
) -> argparse.ArgumentParser:
    def name(text: str) -> str:
        if text not in names:
            raise argparse.ArgumentTypeError(f"{text} is none of {', '.join(names)}")
        return text

    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("names", nargs="*", type=name, metavar="NAME")
    parser.add_argument("--traind", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--rounds", type=count, default=rounds)
    return parser


def describe_hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    flags = facts.get("flags", facts.get("Features", "")).split()
    vectors = ", ".join(flag for flag in ("avx2", "avx512f", "asimd", "sve") if flag in flags)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    processor = facts.get("model name", platform.machine())
    threads = len(os.sched_getaffinity(0))
    return f"{processor} ({vectors}), {threads} threads, {memory / 2**30:.0f} GiB"


def spread(values: list[float], form: str = ".4g") -> str:
    """The median and the range."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def print_table(heads: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)
