"""The resources that a computation used, and the meters that sum them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock

from qklab.utils.context import get_context, override_context


@dataclass(frozen=True)
class Cost:
    """Quantum resources. A sum adds them, but takes the larger `depth` and `truncation_error`.

    Attributes
    ----------
    circuits, shots : int
        The distinct circuits, and the shots of all of them.
    jobs, depth : int
        The submitted jobs and the deepest transpiled circuit; 0 without a backend.
    device_seconds : float
        The estimated time that a device bills; 0 without a backend.
    stored_seconds : float
        The time that reading from a store saved. Wall time plus this is the time of a first run.
    truncation_error : float
        A bound on the error of any kernel entry from an approximate simulator.

    Examples
    --------
    >>> total = Cost(circuits=2, depth=5) + Cost(circuits=3, depth=4)
    >>> total.circuits, total.depth
    (5, 5)
    """

    circuits: int = 0
    shots: int = 0
    jobs: int = 0
    depth: int = 0
    device_seconds: float = 0.0
    stored_seconds: float = 0.0
    truncation_error: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.circuits + other.circuits,
            self.shots + other.shots,
            self.jobs + other.jobs,
            max(self.depth, other.depth),
            self.device_seconds + other.device_seconds,
            self.stored_seconds + other.stored_seconds,
            max(self.truncation_error, other.truncation_error),
        )


@dataclass
class Meter:
    cost: Cost = Cost()


_lock = Lock()


@contextmanager
def metered(*, isolated: bool = False) -> Iterator[Meter]:
    """Sum into `meter.cost` the `Cost` of all that runs in the block.

    Enclosing meters receive the cost too, unless this one is `isolated`.

    Examples
    --------
    >>> from qklab import FidelityKernel
    >>> with metered() as meter:
    ...     matrix = FidelityKernel(shots=100)([[0.1], [0.2], [0.3]])
    >>> meter.cost.circuits, meter.cost.shots
    (3, 300)
    """
    meter = Meter()
    with override_context(meters=(meter,) if isolated else (*get_context().meters, meter)):
        yield meter


def record_cost(cost: Cost) -> None:
    """Add `cost` to every open meter."""
    with _lock:
        for meter in get_context().meters:
            meter.cost += cost
