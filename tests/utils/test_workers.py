import os

import pytest

from qklab import Cost, metered
from qklab.utils.cost import record_cost
from qklab.utils.workers import map_unordered


def test_processes_return_results_and_costs():
    def square(number):
        record_cost(Cost(circuits=number))
        return number**2, os.getpid()

    with metered() as meter:
        results = dict(map_unordered(square, range(5), 2, "processes"))
    assert [results[index][0] for index in range(5)] == [0, 1, 4, 9, 16]
    assert os.getpid() not in {process_id for _, process_id in results.values()}
    assert meter.cost.circuits == 10


def test_worker_error_reaches_caller():
    with pytest.raises(ZeroDivisionError):
        list(map_unordered(lambda number: 1 / number, [1, 0, 2], 2, "processes"))
