"""Seeded sequences of word pieces, for the encoders.

All ids are equally likely, so a batch touches as many rows of the embedding as it can.
"""

import math

import numpy as np

from bench.workloads.click_table import Array
from bench.workloads.definitions import CLASSES, PADDING, WORD_PIECES, Workload

SEQUENCES = 2048
SPREAD = 0.55  # the standard deviation of a length's logarithm


def draw_lengths(workload: Workload) -> Array:
    """Lengths that vary are log-normal: most are short, and a few fill the whole row."""
    (longest,) = workload.shape
    mean = workload.encoder and workload.encoder.mean_length
    if not mean:
        return np.full(SEQUENCES, longest)
    lengths = np.random.default_rng(1).lognormal(math.log(mean) - SPREAD**2 / 2, SPREAD, SEQUENCES)
    return np.asarray(lengths.round().clip(1, longest), np.int64)


def draw_sequences(workload: Workload) -> tuple[Array, Array]:
    """The ids, and labels that follow from the first id."""
    (longest,) = workload.shape
    ids = np.random.default_rng(0).integers(WORD_PIECES, size=(SEQUENCES, longest), dtype=np.int16)
    ids[np.arange(longest) >= draw_lengths(workload)[:, np.newaxis]] = PADDING
    return ids, ids[:, 0] % CLASSES
