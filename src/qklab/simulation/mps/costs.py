"""The time of a job on matrix product states, from constants measured on AVX2 cores."""

from bisect import bisect

import numpy as np

from qklab.simulation.base import Job
from qklab.simulation.mps.program import COUPLINGS, ROTATIONS, Program
from qklab.utils.threads import get_thread_count

# Up to this bound on the bond dimension, preparing a row would not improve the estimate.
MAX_UNPROBED_BOND = 4
# The time for each call, for each row, and for each qubit of a row's Bloch vectors.
_CALL_SECONDS, _ROW_SECONDS, _BLOCH_SECONDS = 5e-4, 5e-5, 1e-6
# The coefficients of 1, χ² and χ³: for one site of an operator, and for one site of an overlap.
_SITE_SECONDS = 3.5e-6, 4e-8, 1e-9
_OVERLAP_SECONDS = 3e-9, 1e-9, 1e-9


def estimate_minimum(job: Job) -> float:
    """Return the time that does not depend on the circuit's gates."""
    bloch_seconds = 0 if job.pair_count else job.circuit.n_qubits * _BLOCH_SECONDS
    return _CALL_SECONDS + job.row_count * (_ROW_SECONDS + bloch_seconds)


def estimate_seconds(job: Job, program: Program, bonds: np.ndarray) -> float:
    """Return the time for states whose final bond dimensions are `bonds`."""
    sizes = np.sqrt(bonds[:-1] * bonds[1:])[:, None] ** [0, 2, 3]
    site_seconds = np.concatenate([[0], np.cumsum(sizes @ _SITE_SECONDS)])
    kinds, _, _, first_qubits, stop_qubits, skip_counts = program.steps.T
    step_seconds = (site_seconds[stop_qubits] - site_seconds[first_qubits]) * (kinds != ROTATIONS)
    for step in np.flatnonzero(kinds == COUPLINGS):  # it replaces the operators that follow
        step_seconds[step] *= 2
        step_seconds[step + 1 : step + 1 + skip_counts[step]] = 0
    seconds = job.row_count * step_seconds.sum() + job.pair_count * (sizes @ _OVERLAP_SECONDS).sum()
    return estimate_minimum(job) + seconds / get_thread_count()


def find_bond_limit(
    job: Job, program: Program, bonds: np.ndarray, max_seconds: float, limit: int
) -> int:
    """Return the largest cap on `bonds`, from 0 to `limit`, that keeps within `max_seconds`."""
    caps = range(1, limit + 1)
    return bisect(
        caps, max_seconds, key=lambda c: estimate_seconds(job, program, bonds.clip(max=c))
    )
