import numpy as np
import pytest

from qklab import FidelityKernel, QuantumOneClassSVM, VariableSubsampling, amplitude_map, iqp_map


def test_entangled_row_is_refused_by_its_index_in_the_table():
    rows = 0.001 * np.random.default_rng(0).normal(size=(30, 24))
    kernel = FidelityKernel(iqp_map(24), scale=2.0, simulator="mps")
    kernel(rows[:10])  # these are cached, and so are not in the next batch
    rows[21] *= 500
    with pytest.raises(ValueError, match=r"Row 21, .*max_bond_dimension"):
        kernel(rows)
    with pytest.raises(ValueError, match="Row 21 of Y, "):
        kernel(rows[:2], rows)


def test_zero_row_in_a_subsample_is_refused_by_its_index_in_the_table():
    rows = np.random.default_rng(0).normal(size=(200, 2))
    rows[150] = 0
    with pytest.raises(ValueError, match="Row 150 is all zeros"):
        VariableSubsampling(QuantumOneClassSVM(FidelityKernel(amplitude_map))).fit(rows)
