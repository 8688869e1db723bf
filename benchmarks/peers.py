"""The best ways of running the feature maps on Aer, PennyLane and qiskit-machine-learning."""

import numpy as np
import pennylane as qml
from feature_maps import build_plain_circuit, compute_gram_matrix
from qiskit import QuantumCircuit, generate_preset_pass_manager, transpile
from qiskit.circuit import Parameter
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2
from qiskit_machine_learning.kernels import FidelityQuantumKernel, FidelityStatevectorKernel
from qiskit_machine_learning.state_fidelities import ComputeUncompute

from qklab.circuits.overlap import build_overlap_test

SHOTS = 1000


def build_aer(n_qubits, gates, angles):
    circuit, binding = QuantumCircuit(n_qubits), {}
    for (name, qubits), values in zip(gates, angles.T.tolist(), strict=True):
        parameters = [Parameter(f"p{len(binding)}")] if name.startswith("r") else []
        binding |= dict.fromkeys(parameters, values)
        getattr(circuit, name)(*parameters, *qubits)
    circuit.save_statevector()
    simulator = AerSimulator(
        method="statevector", runtime_parameter_bind_enable=True, max_parallel_experiments=0
    )

    def compute_matrix():
        result = simulator.run(circuit, parameter_binds=[binding], shots=1).result()
        states = [result.data(row)["statevector"].data for row in range(len(angles))]
        return compute_gram_matrix(np.array(states))

    return compute_matrix


def build_lightning(n_qubits, gates, angles):
    names = {"h": "Hadamard", "cx": "CNOT", "rxx": "IsingXX", "ryy": "IsingYY", "rzz": "IsingZZ"}

    @qml.qnode(qml.device("lightning.qubit", wires=n_qubits), diff_method=None)
    def compute_states():
        for (name, qubits), values in zip(gates, angles.T, strict=True):
            operation = getattr(qml, names.get(name, name.upper()))
            operation(*[values] * name.startswith("r"), wires=[n_qubits - 1 - q for q in qubits])
        return qml.state()

    return lambda: compute_gram_matrix(compute_states())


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
