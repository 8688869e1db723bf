"""Quantum-kernel anomaly detection and quantum transfer component analysis."""

import lazy_loader

# Names load on first use, so that the command starts without Qiskit or scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "circuits.feature_maps": ["amplitude_map", "iqp_map"],
        "circuits.published_maps": [
            "chebyshev_map",
            "heisenberg_map",
            "hubregtsen_map",
            "separable_map",
            "yz_cx_map",
        ],
        "circuits.entanglement": ["remove_entanglement"],
        "utils.cost": ["Cost", "metered"],
        "utils.workers": ["cluster"],
        "devices.backends": ["noisy_simulator"],
        "devices.device": ["Device"],
        "simulation.statevector.simulator": ["statevectors"],
        "simulation.mps.simulator": ["MPSSimulator"],
        "storage.exchange": ["export_counts", "import_counts"],
        "kernels.training.gradients": ["compute_loss_gradient"],
        "kernels.training.trainer": ["KernelTrainer"],
        "kernels.gaussian_process": ["GaussianProcessKernel"],
        "tabular.detection.model_file": ["load_model", "save_model"],
        "tabular.shift.adapter": ["DomainAdapter"],
        "execution.dry_run": ["dry_run"],
        "kernels.fidelity": ["FidelityKernel"],
        "kernels.randomized": ["RandomizedKernel"],
        "kernels.projected": ["ProjectedKernel"],
        "kernels.projections": ["ProjectedFeatures"],
        "kernels.surrogate": ["GaussianSurrogate"],
        "kernels.mitigation": ["nearest_psd"],
        "kernels.diagnostics": [
            "compute_model_complexity",
            "concentration",
            "effective_rank",
            "estimate_required_shots",
            "geometric_difference",
            "make_engineered_labels",
            "target_alignment",
        ],
        "anomaly.svm": ["QuantumOneClassSVM"],
        "anomaly.subsampling": ["VariableSubsampling"],
        "tabular.detection.detector": ["AnomalyDetector"],
        "adaptation.tca": ["TCA"],
        "adaptation.linear_algebra": ["LinearAlgebraQTCA"],
        "adaptation.variational": ["VariationalQTCA"],
        "adaptation.lssvm": ["QuantumLSSVC"],
    },
)
