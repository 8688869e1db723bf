"""Statevectors of bound circuits from Aer, whose dense gates suit phase estimation."""

from functools import cache

import numpy as np
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit.library import Initialize
from qiskit.quantum_info import Statevector
from qiskit.transpiler import PassManager
from qiskit_aer import AerSimulator

from qklab.utils.memory import require_memory


def require_statevector(n_qubits: int) -> None:
    require_memory(
        4 * 16 * 2**n_qubits,
        f"A statevector of {n_qubits} qubits",
        "Use fewer rows or components, or the emulator (backend=None).",
    )


def simulate_statevector(circuit: QuantumCircuit) -> np.ndarray:
    """Return the state of a bound circuit before its final measurements."""
    require_statevector(circuit.num_qubits)
    simulator, pass_manager = _get_simulator()
    unmeasured = circuit.remove_final_measurements(inplace=False)
    if unmeasured.data and (first := unmeasured.data[0]).name == "state_preparation":
        # Aer loads a state in one step.
        unmeasured.data[0] = first.replace(operation=Initialize(first.params))
    transpiled = pass_manager.run(unmeasured)
    transpiled.save_statevector()
    return np.asarray(simulator.run(transpiled, shots=1).result().get_statevector())


def compute_outcome_probabilities(circuit: QuantumCircuit) -> np.ndarray:
    """Return the distribution of a bound circuit's final measurements; clbit 0 is bit 0."""
    qubits = {
        circuit.find_bit(gate.clbits[0]).index: circuit.find_bit(gate.qubits[0]).index
        for gate in circuit.data
        if gate.name == "measure"
    }
    state = Statevector(simulate_statevector(circuit))
    return state.probabilities([qubits[clbit] for clbit in range(circuit.num_clbits)])


@cache
def _get_simulator() -> tuple[AerSimulator, PassManager]:
    simulator = AerSimulator(method="statevector")
    return simulator, generate_preset_pass_manager(0, target=simulator.target)
