"""Progress lines on standard error while jobs are open."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from qklab.devices.providers.base import Provider
from qklab.storage.ledger import Budget

POLL_INTERVAL_SECONDS = 2.0
_MAX_POLL_INTERVAL_SECONDS = 30.0
_LOCAL_DELAY_SECONDS = 10.0


class Progress:
    """Prints the jobs in each state and the shots spent, whenever these change.

    A local backend's progress is printed only once a request has taken 10 seconds.
    """

    def __init__(self, provider: Provider, budget: Budget | None, job_count: int) -> None:
        self.provider, self.budget, self.job_count = provider, budget, job_count
        self.states: dict[str, str] = {}
        self.open_jobs: dict[str, Any] = {}
        self._last_line, self._lock = "", threading.Lock()
        self._next_time = time.monotonic() + (0 if provider.is_remote else _LOCAL_DELAY_SECONDS)

    def finish_job(self, tag: str, state: str) -> None:
        with self._lock:
            self.open_jobs.pop(tag, None)
            self.states[tag] = state
        self.print_line()

    def print_line(self) -> None:
        with self._lock:
            counts = Counter(self.states.values())
            is_last = counts["done"] + counts["failed"] == self.job_count
            if time.monotonic() < self._next_time and not (is_last and self._last_line):
                return
            queued = self.job_count - counts["running"] - counts["done"] - counts["failed"]
            line = f"{ascii(self.provider.name)[1:-1]}: {queued} queued, "
            line += f"{counts['running']} running, {counts['done']} done"
            line += f", {counts['failed']} failed" if counts["failed"] else ""
            if self.budget is not None and self.budget.limit is not None:
                line += (
                    f"; {self.budget.count_spent_shots():,} of {self.budget.limit:,} shots spent"
                )
            if line != self._last_line:
                print(line, file=sys.stderr, flush=True)
                self._last_line = line
                self._next_time = time.monotonic() + POLL_INTERVAL_SECONDS / 2

    @contextmanager
    def poll_jobs(self) -> Iterator[None]:
        """Poll `open_jobs` on a thread, while the caller waits in a job's blocking `result`."""
        stopped = threading.Event()

        def poll_until_stopped() -> None:
            interval = POLL_INTERVAL_SECONDS
            while not stopped.wait(interval):
                with suppress(Exception):  # the waiting caller reports a lost connection
                    for tag, job in list(self.open_jobs.items()):
                        state = self.provider.get_job_state(job)
                        with self._lock:
                            if tag in self.open_jobs:
                                self.states[tag] = state
                    if not stopped.is_set():
                        self.print_line()
                interval = min(1.5 * interval, _MAX_POLL_INTERVAL_SECONDS)

        if self.provider.is_remote:
            threading.Thread(target=poll_until_stopped, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
