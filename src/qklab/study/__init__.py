"""The study API: what every study's notebooks share. `docs/study.md` describes each name."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "config.params": ["Study", "open_study"],
        "config.method": ["Detector", "Method"],
        "config.adaptation": ["Adapter"],
        "stages": ["open_stage"],
        "grid": ["run_grid"],
        "domains": ["draw_domain_samples"],
        "entries": ["Entry", "list_bandwidths", "list_entries"],
        "splits": [
            "LabelledTable",
            "Split",
            "derive_seed",
            "load_splits",
            "preprocess_rows",
            "save_splits",
        ],
        "models": [
            "build_detector",
            "build_kernel",
            "count_qubits",
            "describe_kernel",
            "find_median_scale",
            "list_runnable",
            "measure_cost",
        ],
        "folds": ["Fold", "SupervisedTable", "load_folds"],
        "predictors": ["build_candidates", "build_pipeline", "fits_fold", "get_inputs"],
        "metrics": ["compute_score", "get_metric"],
        "statistics": [
            "compare_methods",
            "compare_predictions",
            "compute_interval",
            "fit_slopes",
            "summarize_predictions",
            "summarize_scores",
        ],
        "tables": [
            "compare_with_controls",
            "compute_curves",
            "describe_candidate",
            "describe_entries",
            "expand_predictions",
            "score_detection",
            "summarize_metrics",
        ],
        "results": ["read_table", "write_json", "write_results", "write_table"],
        "baselines": ["RBFKernel", "compute_default_gamma"],
        "exploration": [
            "estimate_cost",
            "load_fitted_model",
            "load_kernel_matrix",
            "load_predictions",
            "run_stage",
        ],
    },
)
