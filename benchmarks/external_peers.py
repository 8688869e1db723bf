"""Setups for qsim, Scaluq and Qulacs. They run under `QULACS_PYTHON`, without qklab.

Each `build_*` function takes the result of `describe_circuit`, and returns the call that gives the
fidelity matrix of its rows.
"""

import os

import numpy as np
from feature_maps import compute_gram_matrix, score_rows
from scipy.spatial.distance import cdist

PAULI_CODES = {"x": 1, "y": 2, "z": 3}
MIN_INNER_PRODUCT_QUBITS = 12  # Scaluq returns amplitudes only as Python lists


def build_qsim_states(n_qubits, gates, angles):
    """Single precision, with gates fused on up to four qubits."""
    import cirq
    import qsimcirq

    qubits = cirq.LineQubit.range(n_qubits)
    options = qsimcirq.QSimOptions(max_fused_gate_size=4, cpu_threads=os.process_cpu_count())
    simulator, fixed = qsimcirq.QSimSimulator(options), {"h": cirq.H, "cx": cirq.CX, "cz": cirq.CZ}

    def build_gate(name, angle):
        axis = name[1:].upper()
        return fixed.get(name) or getattr(cirq, f"{axis}PowGate")(exponent=angle / np.pi)

    circuits = [
        cirq.Circuit(
            build_gate(name, angle).on(*(qubits[q] for q in targets))
            for (name, targets), angle in zip(gates, row, strict=True)
        )
        for row in angles.tolist()
    ]

    def compute_states():
        states = np.empty((len(circuits), 2**n_qubits), np.complex64)
        for state, circuit in zip(states, circuits, strict=True):
            state[:] = simulator.simulate(circuit, qubit_order=qubits[::-1]).final_state_vector
        return states

    return compute_states


def build_qsim(*description):
    compute_states = build_qsim_states(*description)
    return lambda: compute_gram_matrix(compute_states())


def build_scaluq(n_qubits, gates, angles):
    import scaluq

    circuit, parameters = scaluq.Circuit(), {}
    for index, (name, qubits) in enumerate(gates):
        if not name.startswith("r"):
            circuit.add_gate(getattr(scaluq.gate, name.upper())(*qubits))
            continue
        if len(qubits) == 1:
            gate = getattr(scaluq.gate, f"Param{name.upper()}")(*qubits)
        else:
            pauli = " ".join(f"{name[1].upper()} {qubit}" for qubit in qubits)
            gate = scaluq.gate.ParamPauliRotation(scaluq.PauliOperator(pauli))
        circuit.add_param_gate(gate, str(index))
        parameters[str(index)] = angles[:, index].tolist()

    def compute_matrix():
        batch = scaluq.StateVectorBatched(len(angles), n_qubits)
        circuit.update_quantum_state(batch, params=parameters)
        if n_qubits < MIN_INNER_PRODUCT_QUBITS:
            return compute_gram_matrix(np.array(batch.get_amplitudes()))
        states, matrix = [*map(batch.view_state_vector_at, range(len(angles)))], np.eye(len(angles))
        multiply = type(states[0]).inner_product
        for i, j in zip(*np.tril_indices(len(states), -1), strict=True):
            matrix[i, j] = matrix[j, i] = abs(multiply(states[i], states[j])) ** 2
        return matrix

    return compute_matrix


def build_qulacs(n_qubits, gates, angles):
    import qulacs

    circuit, state = qulacs.ParametricQuantumCircuit(n_qubits), qulacs.QuantumState(n_qubits)
    fixed = {"h": circuit.add_H_gate, "cx": circuit.add_CNOT_gate, "cz": circuit.add_CZ_gate}
    for name, qubits in gates:
        if name in fixed:
            fixed[name](*qubits)
        elif len(qubits) == 1:
            getattr(circuit, f"add_parametric_{name.upper()}_gate")(*qubits, 0)
        else:
            circuit.add_parametric_multi_Pauli_rotation_gate(qubits, [PAULI_CODES[name[1]]] * 2, 0)
    rows = (-angles[:, [name not in fixed for name, _ in gates]]).tolist()

    def compute_matrix():
        states, set_parameter = np.empty((len(rows), 2**n_qubits), complex), circuit.set_parameter
        for row, values in enumerate(rows):
            for index, value in enumerate(values):
                set_parameter(index, value)
            state.set_zero_state()
            circuit.update_quantum_state(state)
            states[row] = state.get_vector()
        return compute_gram_matrix(states)

    return compute_matrix


def set_up_model(peer_name, training_count, *description):
    compute_matrix = globals()[f"build_{peer_name}"](*description)
    return lambda: score_rows(compute_matrix(), training_count)


def set_up_projected(n_qubits, gates, angles):
    """qsim's states, and their Bloch vectors by NumPy."""
    compute_states = build_qsim_states(n_qubits, gates, angles)

    def compute_matrix():
        states, bloch = compute_states(), []
        for qubit in range(n_qubits):
            zero, one = states.reshape(len(states), -1, 2, 2**qubit).transpose(2, 0, 1, 3)
            coherence, weight = (2 * np.einsum("rab,rab->r", zero.conj(), v) for v in (one, zero))
            bloch += coherence.real, coherence.imag, weight.real
        return np.exp(-cdist(*[np.transpose(bloch)] * 2, "sqeuclidean"))

    return compute_matrix
