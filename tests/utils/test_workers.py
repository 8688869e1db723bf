import os
import subprocess
import sys
import time

import psutil
import pytest

from qklab import Cost, metered
from qklab.utils.context import override_context
from qklab.utils.cost import record_cost
from qklab.utils.workers import map_unordered

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def test_forks_return_results_and_costs():
    def square(number):
        record_cost(Cost(circuits=number))
        return number**2, os.getpid()

    with override_context(can_fork=True), metered() as meter:
        results = dict(map_unordered(square, range(5), 2, "processes"))
    assert [results[index][0] for index in range(5)] == [0, 1, 4, 9, 16]
    assert os.getpid() not in {process_id for _, process_id in results.values()}
    assert meter.cost.circuits == 10


def test_fork_error_reaches_caller():
    with override_context(can_fork=True), pytest.raises(ZeroDivisionError):
        list(map_unordered(lambda number: 1 / number, [1, 0, 2], 2, "processes"))


def test_forks_exit_when_parent_is_killed():
    program = (
        "import os, time; from qklab.utils import context, workers\n"
        "def wait(_): os.write(1, b'%d\\n' % os.getpid()); time.sleep(60)\n"
        "with context.override_context(can_fork=True):\n"
        "    list(workers.map_unordered(wait, range(2), 2, 'processes'))"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        children = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        parent.kill()
        start_time = time.monotonic()
        parent.stdout.read()  # returns once every process has closed the pipe
    assert len({child.pid for child in children}) == 2
    assert time.monotonic() - start_time < 30
