"""Timing of each contender in its own process, and comparison of a case with its target.

Run as a script under `QULACS_PYTHON`, it times one `ExternalSetup` that it reads from stdin.
"""

import multiprocessing
import os
import pickle
import resource
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from pathlib import Path
from pkgutil import resolve_name
from tempfile import NamedTemporaryFile

import numpy as np

WARM_SECONDS = 0.5
UNREPEATED_SECONDS = 1.5
TIMEOUT_SECONDS = 900
NO_LOSS_SECONDS = 0.01  # a call as short as this need only be as fast as its peers
AUTO_RATIO = 1 / 1.5


def draw_rows(row_count, n_features):
    rows = np.random.default_rng(row_count).normal(size=(row_count, n_features))
    return rows / np.sqrt(n_features)


def format_shape(X):
    return f"{len(X):,} × {X.shape[1]}"


def bind_setup(build, X, *settings):
    """Return the setup that calls `build(*settings)` untimed, and then times the result on X."""
    return lambda: partial(build(*settings), X)


def compute_max_difference(answer, reference):
    return float(np.abs(np.asarray(answer) - np.asarray(reference)).max())


class ExternalSetup:
    """The setup `function(*arguments)` of a peer that does not install beside qklab.

    `reference` is "module:function". The module must not import qklab, and the arguments and the
    answer must be plain values or arrays. `tolerance` replaces a smaller one of the case.
    """

    def __init__(self, reference, *arguments, tolerance=0.0):
        self.reference, self.arguments, self.tolerance = reference, arguments, tolerance


@dataclass
class Case:
    """`ours`, `peers` and `simulators` are setups: untimed functions that return the call to time.

    The targets are `ratio`, the minimum of the fastest peer's time over ours; `peer_ratios`, the
    same by peer; and the maxima `seconds` and `mebibytes`. `simulators` are the choices of "auto".
    Answers must differ by at most `tolerance`; `None` if they are not comparable. A peer's call is
    stopped after `timeout` seconds.
    """

    feature: str
    size: str
    ours: Callable
    peers: dict[str, Callable | ExternalSetup] = field(default_factory=dict)
    ratio: float | None = 2
    seconds: float | None = None
    mebibytes: float | None = None
    peer_ratios: dict[str, float] = field(default_factory=dict)
    simulators: dict[str, Callable] = field(default_factory=dict)
    tolerance: float | None = 1e-9
    difference: Callable = compute_max_difference
    timeout: float = TIMEOUT_SECONDS


@dataclass
class Timing:
    """With no `answer`, the call was stopped, and its times are lower bounds."""

    first: float
    warm: float
    mebibytes: float = 0.0
    answer: object = None


def _get_peak_mebibytes():
    targets = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return np.array([resource.getrusage(target).ru_maxrss / 1024 for target in targets])


def _time_calls(setup, timeout):
    """SIGALRM ends the process at `timeout`. JAX's first call compiles, so it is repeated."""
    warnings.simplefilter("ignore")
    call, times = setup(), []
    initial_peak, compiles = _get_peak_mebibytes(), "jax_peer" in sys.modules
    while not times or (
        (times[0] < UNREPEATED_SECONDS or compiles) and sum(times[1:]) < WARM_SECONDS
    ):
        answer = None
        # A repeated call must prepare its states again.
        if cache := sys.modules.get("qklab.execution.state_cache"):
            cache.clear_state_cache()
        signal.setitimer(signal.ITIMER_REAL, TIMEOUT_SECONDS if compiles else timeout)
        start_time = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start_time)
    signal.setitimer(signal.ITIMER_REAL, 0)
    warm = min(times[1:] or times)
    return times[0], warm, float((_get_peak_mebibytes() - initial_peak).max()), answer


def _save_timing(setup, timeout, path):
    Path(path).write_bytes(pickle.dumps(_time_calls(setup, timeout)))


def measure_setup(setup, timeout=TIMEOUT_SECONDS):
    """A fork has the imports done, but no cache warmed and no memory used by other contenders."""
    with NamedTemporaryFile() as output:
        if isinstance(setup, ExternalSetup):
            status = subprocess.run(
                [os.environ["QULACS_PYTHON"], __file__, output.name],
                input=pickle.dumps((setup.reference, setup.arguments, timeout)),
                env=os.environ | {"OMP_PROC_BIND": "false"},
            ).returncode
        else:
            arguments = setup, timeout, output.name
            process = multiprocessing.get_context("fork").Process(
                None, _save_timing, None, arguments
            )
            process.start()
            process.join()
            status = process.exitcode
        if status not in (0, -signal.SIGALRM):
            raise ChildProcessError(f"A contender exited with status {status}.")
        return Timing(timeout, timeout) if status else Timing(*pickle.load(output))


def format_duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _format_ratio(timing, ours, target=None):
    ratio = timing.warm / ours.warm
    text = f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"
    return ("> " if timing.answer is None else "") + text + " **missed**" * (ratio < (target or 0))


def _measure_contenders(case, setups, ours, timeout):
    """Return (name, timing) from the fastest on. Raise if an answer differs from ours."""
    timings = {name: measure_setup(setup, timeout) for name, setup in setups.items()}
    for name, timing in timings.items():
        if case.tolerance is not None and timing.answer is not None:
            difference = case.difference(ours.answer, timing.answer)
            if not difference <= max(case.tolerance, getattr(setups[name], "tolerance", 0)):
                raise AssertionError(f"{case.feature}: {name} differs by {difference:.2g}")
    return sorted(timings.items(), key=lambda item: item[1].warm)


def run_case(case):
    """Return the case's row of the table."""
    ours = measure_setup(case.ours)
    peers = _measure_contenders(case, case.peers, ours, case.timeout)
    simulators = _measure_contenders(case, case.simulators, ours, 1 + 1.5 * ours.first)
    # The first process of a case is often slower, so "auto" is timed again beside its choices.
    auto = measure_setup(case.ours) if simulators else ours
    cell, targets = f"{format_duration(ours.warm)}, {ours.mebibytes:,.0f} MiB", []
    if ours.warm > (case.seconds or np.inf) or ours.mebibytes > (case.mebibytes or np.inf):
        cell += " **missed**"
    ratio = case.ratio and (min(1, case.ratio) if ours.warm < NO_LOSS_SECONDS else case.ratio)
    for value, text in (
        (peers and ratio, f"{ratio or 0:.3g}×"),
        (case.seconds, format_duration(case.seconds or 0)),
        (case.mebibytes, f"{case.mebibytes or 0:,} MiB"),
    ):
        targets += [text] if value else []
    ratios = [
        f"{name} {_format_ratio(timing, ours, max(case.peer_ratios.get(name, 0), target or 0))}"
        for (name, timing), target in zip_longest(peers, [ratio][: len(peers)])
    ]
    best = [f"{name} {_format_ratio(timing, auto, AUTO_RATIO)}" for name, timing in simulators[:1]]
    cells = [cell], ratios[:1], targets, ratios[1:], best
    return [case.feature, case.size, *map(", ".join, cells)]


if __name__ == "__main__":
    reference, arguments, timeout = pickle.load(sys.stdin.buffer)
    _save_timing(partial(resolve_name(reference), *arguments), timeout, sys.argv[1])
