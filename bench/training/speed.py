"""Measures training speed: workloads beside PyTorch and JAX, and the parts that are named."""

import os
import signal
import sys
from collections.abc import Callable

from bench.common.jobs import fresh_daemon
from bench.common.report import describe_hardware, make_parser
from bench.training.compare import compare, print_summary
from bench.training.example_parts import example, latency, overhead
from bench.training.thread_parts import neighbours, threads, tiles
from bench.training.turns import Setup
from bench.workloads.definitions import WORKLOADS

PARTS: dict[str, Callable[[Setup], None]] = {
    part.__name__: part for part in (example, latency, threads, neighbours, overhead, tiles)
}

GROUPS = {
    "small": [name for name, workload in WORKLOADS.items() if not workload.large],
    "large": [name for name, workload in WORKLOADS.items() if workload.large],
}

HELD_TO_AVX2 = {
    "TRAIND_KERNELS": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",  # which the compiler's vectors follow too
    "TORCHINDUCTOR_CPP_MARCH": "haswell",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_max_isa=AVX2".strip(),
}


def main() -> None:
    parser = make_parser("bench/run", __doc__, [*WORKLOADS, *GROUPS, *PARTS], rounds=8)
    parser.add_argument("--turn", type=float, default=0.5, metavar="SECONDS")
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--bfloat16", action="store_true")
    options = parser.parse_args()
    names = [name for given in options.names for name in GROUPS.get(given, [given])]
    if not 0 < options.turn <= 60:
        parser.error("--turn must be above 0 and at most 60")
    if options.bfloat16 and not (names and set(names) <= set(GROUPS["large"])):
        parser.error("--bfloat16 needs the names of large workloads")
    if options.avx2:
        os.environ.update(HELD_TO_AVX2)
    # Leaving by an exception ends the contenders, which are stopped and would stay for good.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    precision = "mixed_bfloat16" if options.bfloat16 else "float32"
    setup = Setup(options.traind, options.data.resolve(), options.rounds, options.turn, precision)
    with fresh_daemon(setup.traind, setup.mnist) as service:
        info = service.connect().call("/v1/info")
    if options.avx2 and info["kernels"] != "avx2":
        raise SystemExit("this processor does not have AVX2")
    print(f"\n{describe_hardware()}\nKernels: {info['kernels']}, and {info['blas']}", flush=True)

    results = []
    for name in names or [*WORKLOADS, *([] if options.avx2 else PARTS)]:
        if name in PARTS:
            PARTS[name](setup)
        else:
            results.append(compare(setup, name))
    if results:
        print_summary(results)


if __name__ == "__main__":
    main()
