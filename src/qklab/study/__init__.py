"""The study API: all that the notebooks call. `docs/study.md` describes each name."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "config.params": ["Study", "open_study"],
        "experiments.anomaly.splits": ["load_splits", "prepare_splits"],
        "experiments.anomaly.measure": ["estimate_cost", "load_kernel_matrix", "measure_kernels"],
        "experiments.anomaly.train": ["train_models"],
        "experiments.anomaly.evaluate": ["evaluate_runs"],
        "experiments.adaptation.stage": ["run_adaptation"],
        "experiments.benchmark.stage": ["run_benchmark"],
        "experiments.noise.stage": ["run_noise"],
        "experiments.training.stage": ["run_training"],
        "pipeline.results": ["read_table"],
        "statistics": ["compare_methods", "compute_interval"],
    },
)
