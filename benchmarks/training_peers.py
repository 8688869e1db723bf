"""Other libraries' kernel trainers, each stopped as soon as its loss reaches a target.

sQUlearn runs under `QULACS_PYTHON`, so this module must not import qklab.
"""

import numpy as np

MAX_ITERATIONS = 1000


class TargetReached(Exception):
    pass


def check_target(loss, target):
    if loss <= target:
        raise TargetReached
    return loss


def run_until_target(train):
    try:
        train()
    except TargetReached:
        return 1.0
    return 0.0


def build_circuit(n_qubits):
    """The covariant map on a line, with a weight θ for each qubit."""
    from qiskit.circuit import ParameterVector, QuantumCircuit

    circuit = QuantumCircuit(n_qubits)
    x, weights = ParameterVector("x", 2 * n_qubits), ParameterVector("θ", n_qubits)
    for qubit in range(n_qubits):
        circuit.ry(weights[qubit], qubit)
    for qubit in range(n_qubits - 1):
        circuit.cz(qubit, qubit + 1)
    for qubit in range(n_qubits):
        circuit.rx(x[2 * qubit], qubit)
        circuit.rz(x[2 * qubit + 1], qubit)
    return circuit


def set_up_qiskit(optimizer_name, X, y, initial, target):
    """SPSA has the settings of the library's own tutorial on this kernel."""
    from qiskit_machine_learning.kernels import TrainableFidelityStatevectorKernel
    from qiskit_machine_learning.kernels.algorithms import QuantumKernelTrainer
    from qiskit_machine_learning.optimizers import COBYLA, SPSA
    from qiskit_machine_learning.utils import algorithm_globals
    from qiskit_machine_learning.utils.loss_functions import SVCLoss

    class StoppingLoss(SVCLoss):
        def evaluate(self, *arguments, **keywords):
            return check_target(super().evaluate(*arguments, **keywords), target)

    circuit = build_circuit(len(initial))
    weights = [parameter for parameter in circuit.parameters if parameter.vector.name == "θ"]

    def train():
        algorithm_globals.random_seed = 0
        optimizer = COBYLA(MAX_ITERATIONS)
        if optimizer_name == "SPSA":
            optimizer = SPSA(MAX_ITERATIONS, learning_rate=0.05, perturbation=0.05)
        kernel = TrainableFidelityStatevectorKernel(
            feature_map=circuit, training_parameters=weights
        )
        QuantumKernelTrainer(kernel, StoppingLoss(), optimizer, initial).fit(X, y)

    return lambda: run_until_target(train)


def set_up_squlearn(optimizer_name, X, y, initial, target):
    from squlearn import Executor, optimizers
    from squlearn.encoding_circuit import QiskitEncodingCircuit
    from squlearn.kernel import FidelityKernel, KernelOptimizer
    from squlearn.kernel.loss import TargetAlignment

    class StoppingLoss(TargetAlignment):
        def compute(self, *arguments, **keywords):
            return check_target(super().compute(*arguments, **keywords), target)

    circuit, executor = QiskitEncodingCircuit(build_circuit(len(initial))), Executor("qulacs")

    def train():
        options = {"maxiter": MAX_ITERATIONS} | ({"lr": 0.1} if optimizer_name == "Adam" else {})
        optimizer = getattr(optimizers, optimizer_name)(options=options)
        kernel = FidelityKernel(circuit, executor, caching=False)
        KernelOptimizer(kernel, StoppingLoss(), optimizer, np.array(initial)).run_optimization(X, y)

    return lambda: run_until_target(train)
