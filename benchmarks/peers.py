"""The best ways of running the feature maps on Aer, PennyLane and qiskit-machine-learning."""

import numpy as np
import pennylane as qml
from feature_maps import build_plain_circuit, iterate_gates
from qiskit import generate_preset_pass_manager, transpile
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2
from qiskit_machine_learning.kernels import FidelityQuantumKernel, FidelityStatevectorKernel
from qiskit_machine_learning.state_fidelities import ComputeUncompute

from qklab.circuits.overlap import build_overlap_test

SHOTS = 1000


def build_aer_simulation(name, n_qubits):
    circuit, simulator = build_plain_circuit(name, n_qubits), AerSimulator(method="statevector")
    circuit.save_statevector()

    def compute_states(X):
        binds = [dict(zip(circuit.parameters, X.T.tolist(), strict=True))]
        options = {"runtime_parameter_bind_enable": True, "max_parallel_experiments": 0}
        result = simulator.run(circuit, parameter_binds=binds, shots=1, **options).result()
        return np.array([result.data(row)["statevector"].data for row in range(len(X))])

    return compute_states


def build_pennylane_simulation(name, n_qubits, device):
    operations = {"h": qml.Hadamard, "cx": qml.CNOT, "ry": qml.RY, "rz": qml.RZ, "rzz": qml.IsingZZ}

    @qml.qnode(qml.device(device, wires=n_qubits), diff_method=None)
    def compute_states(X):
        for gate, qubits, angle in iterate_gates(name, X.T):
            wires = [n_qubits - 1 - qubit for qubit in qubits]
            operations[gate](*([] if angle is None else [angle]), wires=wires)
        return qml.state()

    return compute_states


def build_statevector_kernel(name, n_qubits, shots=None):
    circuit = build_plain_circuit(name, n_qubits)
    return FidelityStatevectorKernel(feature_map=circuit, shots=shots, enforce_psd=False).evaluate


def build_sampler_kernel(circuit, create_backend):
    backend = create_backend()
    options = {"noise_model": backend.options.noise_model, "max_parallel_experiments": 0}
    sampler = SamplerV2(default_shots=SHOTS, options={"backend_options": options})
    fidelity = ComputeUncompute(sampler, pass_manager=generate_preset_pass_manager(1, backend))
    return FidelityQuantumKernel(feature_map=circuit, fidelity=fidelity, enforce_psd=False).evaluate


def build_aer_kernel(circuit, create_backend):
    backend = create_backend()
    test = transpile(build_overlap_test(circuit, "inversion"), backend)

    def compute_matrix(X):
        i, j = np.tril_indices(len(X), -1)
        binds = [dict(zip(test.parameters, np.hstack([X[i], X[j]]).T.tolist(), strict=True))]
        job = backend.run(test, parameter_binds=binds, shots=SHOTS, max_parallel_experiments=0)
        matrix = np.eye(len(X))
        zeros = [counts.get("0" * X.shape[1], 0) for counts in job.result().get_counts()]
        matrix[i, j] = matrix[j, i] = np.divide(zeros, SHOTS)
        return matrix

    return compute_matrix
