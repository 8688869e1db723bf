"""Timing of each contender in its own process, and comparison of a case with its target.

Run as a script under `QULACS_PYTHON`, it times one `ExternalSetup` that it reads from stdin.
"""

import multiprocessing
import os
import pickle
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from tempfile import NamedTemporaryFile

import numpy as np

WARM_SECONDS = 0.5
UNREPEATED_SECONDS = 3.0
TIMEOUT_SECONDS = 900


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
    """The setup `function(*arguments)` of a peer that has no build for this Python.

    `reference` is "module:function". The module must not import qklab, and the arguments and the
    answer must be plain values or arrays.
    """

    def __init__(self, reference, *arguments):
        self.reference, self.arguments = reference, arguments


@dataclass
class Case:
    """`ours` and each peer are setups: untimed functions that return the call to time.

    `ratio` is the minimum of the fastest peer's time over ours, and `seconds` the maximum of ours.
    Answers must differ by at most `tolerance`; `None` if they are not comparable. A setup whose
    first call compiles sets `repeats_slow_calls`, so that its warm time excludes that call.
    """

    feature: str
    size: str
    ours: Callable
    peers: dict[str, Callable | ExternalSetup] = field(default_factory=dict)
    ratio: float | None = 2
    seconds: float | None = None
    tolerance: float | None = 1e-9
    difference: Callable = compute_max_difference
    repeats_slow_calls: bool = False


@dataclass
class Timing:
    first: float
    warm: float
    mebibytes: float
    answer: object


def _get_peak_mebibytes():
    targets = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return np.array([resource.getrusage(target).ru_maxrss / 1024 for target in targets])


def _time_calls(setup, repeats_slow_calls):
    warnings.simplefilter("ignore")
    call, times = setup(), []
    initial_peak = _get_peak_mebibytes()
    while not times or (
        (times[0] < UNREPEATED_SECONDS or repeats_slow_calls)
        and sum(times[1:]) < (UNREPEATED_SECONDS if len(times) < 3 else WARM_SECONDS)
    ):
        answer = None
        # A repeated call must prepare its states again.
        if cache := sys.modules.get("qklab.execution.state_cache"):
            cache.clear_state_cache()
        start_time = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start_time)
    warm = float(np.median(times[1:] or times))
    return times[0], warm, float((_get_peak_mebibytes() - initial_peak).max()), answer


def measure_setup(setup, repeats_slow_calls=False):
    """A fork has the imports done, but no cache warmed and no memory used by other contenders."""
    if isinstance(setup, ExternalSetup):
        with NamedTemporaryFile() as output:
            subprocess.run(
                [os.environ["QULACS_PYTHON"], __file__, output.name],
                input=pickle.dumps((setup.reference, setup.arguments, repeats_slow_calls)),
                timeout=TIMEOUT_SECONDS,
                check=True,
            )
            return Timing(*pickle.load(output))
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=lambda: sender.send(_time_calls(setup, repeats_slow_calls))
    )
    process.start()
    sender.close()
    if not receiver.poll(TIMEOUT_SECONDS):
        process.kill()
        raise TimeoutError(f"No answer within {TIMEOUT_SECONDS} s.")
    timing = Timing(*receiver.recv())
    process.join()
    return timing


def format_duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _format_timing(timing):
    first = "" if timing.first == timing.warm else f" ({format_duration(timing.first)})"
    return format_duration(timing.warm) + first


def _format_ratio(ratio):
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"


def run_case(case):
    """Return the case's row of the table. Raise if a peer's answer differs."""
    ours = measure_setup(case.ours, case.repeats_slow_calls)
    peers = {name: measure_setup(p, case.repeats_slow_calls) for name, p in case.peers.items()}
    for name, peer in peers.items():
        if case.tolerance is not None:
            difference = case.difference(ours.answer, peer.answer)
            if not difference <= case.tolerance:
                raise AssertionError(f"{case.feature}: {name} differs by {difference:.2g}")
    ranked = sorted(peers.items(), key=lambda item: item[1].warm)
    targets, is_met, fastest, ratio = [], True, "", ""
    if ranked:
        name, peer = ranked[0]
        fastest, ratio = f"{name}: {_format_timing(peer)}", _format_ratio(peer.warm / ours.warm)
        if case.ratio:
            targets.append(f"≥ {case.ratio:.3g}×")
            is_met = peer.warm / ours.warm >= case.ratio
    if case.seconds:
        targets.append(f"≤ {format_duration(case.seconds)}")
        is_met = is_met and ours.warm <= case.seconds
    return [
        case.feature,
        case.size,
        f"{_format_timing(ours)}, {ours.mebibytes:.0f} MiB",
        fastest,
        ratio,
        ", ".join(targets) + ("" if is_met else " **missed**"),
        ", ".join(f"{name} {_format_ratio(peer.warm / ours.warm)}" for name, peer in ranked[1:]),
    ]


if __name__ == "__main__":
    reference, arguments, repeats = pickle.load(sys.stdin.buffer)
    result = _time_calls(partial(resolve_name(reference), *arguments), repeats)
    with open(sys.argv[1], "wb") as file:
        pickle.dump(result, file)
