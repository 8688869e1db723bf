from contextlib import ExitStack

import scipy.linalg  # noqa: F401 (loads BLAS)
from threadpoolctl import threadpool_limits

from qklab.utils import threads


def get_blas_thread_counts():
    return {library.get_num_threads() for library in threads._list_blas_libraries()}


def test_overlapping_blas_limits_restore_thread_count():
    with threadpool_limits(2), ExitStack() as first, ExitStack() as second:
        initial_counts = get_blas_thread_counts()  # a library without threads stays at 1
        assert 2 in initial_counts
        first.enter_context(threads.limit_blas_threads())
        second.enter_context(threads.limit_blas_threads())
        first.close()
        assert get_blas_thread_counts() == {1}
        second.close()
        assert get_blas_thread_counts() == initial_counts
