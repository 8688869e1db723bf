# `qklab papermill` runs a notebook under this Python. No parameter is written into a command.
# Outputs `persist`, so that a failed stage deletes no finished work. A method can name any class of
# the library, so each experiment depends on every package but `reporting` and `cli`.
# Device counts are in data/counts, which no stage declares.
stages:
  # Each notebook's code, and the methods' settings without their labels. The other stages depend
  # on these, so that a saved output, a paragraph or a label reruns no experiment.
  inputs:
    cmd: qklab inputs
    deps: [notebooks]
    params:
      - params.yaml:
    outs:
      - data/inputs: {cache: false}

  prepare:
    cmd: qklab papermill notebooks/10_prepare.ipynb
    params: [table, synthetic, "${profile}.anomaly"]
    deps:
      - data/inputs/10_prepare.py
      - data/inputs/kernels.json
      - ${table.path}
      - &own data/own
      - &methods methods
      - &root src/qklab/__init__.py
      - &utils src/qklab/utils
      - &circuits src/qklab/circuits
      - &storage src/qklab/storage
      - &devices src/qklab/devices
      - &simulation src/qklab/simulation
      - &execution src/qklab/execution
      - &kernels src/qklab/kernels
      - &anomaly src/qklab/anomaly
      - &adaptation src/qklab/adaptation
      - &tabular src/qklab/tabular
      - &data src/qklab/data
      - &study src/qklab/study
    outs:
      - data/prepared/${profile}

  kernels:
    cmd: qklab papermill notebooks/11_kernels.ipynb
    deps: [data/inputs/11_kernels.py, data/inputs/kernels.json, "data/prepared/${profile}",
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - data/kernels/${profile}/simulated: {persist: true}
      - results/${profile}/anomaly/diagnostics.csv: &uncached {persist: true, cache: false}

  train:
    cmd: qklab papermill notebooks/12_train.ipynb
    params: [train, "${profile}.anomaly"]
    deps: [data/inputs/12_train.py, data/inputs/kernels.json, "data/prepared/${profile}",
           "data/kernels/${profile}/simulated",
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - data/trained/${profile}: {persist: true}
      - results/${profile}/anomaly/methods.csv: *uncached
      - results/${profile}/anomaly/timings.csv: *uncached

  evaluate:
    cmd: qklab papermill notebooks/13_evaluate.ipynb
    params: [table, synthetic, train, "${profile}.anomaly"]
    deps: [data/inputs/13_evaluate.py, "data/trained/${profile}",
           "results/${profile}/anomaly/methods.csv",
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - results/${profile}/anomaly/predictions.parquet: {persist: true}
      - results/${profile}/anomaly/runs.csv: *uncached
      - results/${profile}/anomaly/summary.csv: *uncached
      - results/${profile}/anomaly/comparisons.csv: *uncached
      - results/${profile}/anomaly/controls.csv: *uncached
      - results/${profile}/anomaly/differences.csv: *uncached
      - results/${profile}/anomaly/contrasts.csv: *uncached
      - results/${profile}/anomaly/curves.csv: *uncached
      - results/${profile}/anomaly/sweeps.csv: *uncached
      - results/${profile}/anomaly/sweep_summary.csv: *uncached
      - results/${profile}/anomaly/wide.csv: *uncached
      - results/${profile}/anomaly/provenance.json: *uncached
    metrics:
      - results/${profile}/anomaly/metrics.json: *uncached
    plots:
      - results/${profile}/anomaly/central.csv:
          {persist: true, cache: false, template: bar_horizontal, x: ap, y: method}

  figures:
    cmd: qklab papermill notebooks/14_figures.ipynb
    deps:
      - data/inputs/14_figures.py
      - params.yaml
      - results/${profile}/anomaly/runs.csv
      - results/${profile}/anomaly/summary.csv
      - results/${profile}/anomaly/comparisons.csv
      - results/${profile}/anomaly/controls.csv
      - results/${profile}/anomaly/differences.csv
      - results/${profile}/anomaly/contrasts.csv
      - results/${profile}/anomaly/curves.csv
      - results/${profile}/anomaly/sweeps.csv
      - results/${profile}/anomaly/sweep_summary.csv
      - results/${profile}/anomaly/wide.csv
      - results/${profile}/anomaly/methods.csv
      - results/${profile}/anomaly/timings.csv
      - results/${profile}/anomaly/diagnostics.csv
      - src/qklab
    outs:
      - results/${profile}/anomaly/figures: *uncached

  noise:
    cmd: qklab papermill notebooks/30_noise.ipynb
    params: [table, kernels.subsampling, "${profile}.noise"]
    deps: [data/inputs/30_noise.py, "${table.path}", *own,
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - results/${profile}/noise/error.csv: *uncached
      - results/${profile}/noise/device.csv: *uncached
      - results/${profile}/noise/detection.csv: *uncached
      - results/${profile}/noise/detection_summary.csv: *uncached
      - results/${profile}/noise/comparisons.csv: *uncached
      - results/${profile}/noise/controls.csv: *uncached
      - results/${profile}/noise/spread.csv: *uncached
      - results/${profile}/noise/cost.csv: *uncached
      - results/${profile}/noise/predictions.parquet: *uncached
      - results/${profile}/noise/provenance.json: *uncached

  noise_figures:
    cmd: qklab papermill notebooks/31_noise_figures.ipynb
    deps:
      - data/inputs/31_noise_figures.py
      - params.yaml
      - results/${profile}/noise/error.csv
      - results/${profile}/noise/device.csv
      - results/${profile}/noise/detection.csv
      - results/${profile}/noise/detection_summary.csv
      - results/${profile}/noise/comparisons.csv
      - results/${profile}/noise/controls.csv
      - results/${profile}/noise/spread.csv
      - results/${profile}/noise/cost.csv
      - src/qklab
    outs:
      - results/${profile}/noise/figures: *uncached

  adaptation:
    cmd: qklab papermill notebooks/20_adaptation.ipynb
    deps: [data/inputs/20_adaptation.py, data/inputs/adaptation.json, data/raw, *own,
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - results/${profile}/adaptation/runs.csv: *uncached
      - results/${profile}/adaptation/summary.csv: *uncached
      - results/${profile}/adaptation/controls.csv: *uncached
      - results/${profile}/adaptation/diagnostics.csv: *uncached
      - results/${profile}/adaptation/methods.csv: *uncached
      - results/${profile}/adaptation/kernels.csv: *uncached
      - results/${profile}/adaptation/comparisons.csv: *uncached
      - results/${profile}/adaptation/kernel_comparisons.csv: *uncached
      - results/${profile}/adaptation/domains.csv: *uncached
      - results/${profile}/adaptation/clock.csv: *uncached
      - results/${profile}/adaptation/copies.csv: *uncached
      - results/${profile}/adaptation/convergence.csv: *uncached
      - results/${profile}/adaptation/agreement.csv: *uncached
      - results/${profile}/adaptation/cost.csv: *uncached
      - results/${profile}/adaptation/exponents.csv: *uncached
      - results/${profile}/adaptation/published.csv: *uncached
      - results/${profile}/adaptation/timings.csv: *uncached
      - results/${profile}/adaptation/predictions.parquet: *uncached
      - results/${profile}/adaptation/provenance.json: *uncached

  adaptation_figures:
    cmd: qklab papermill notebooks/21_adaptation_figures.ipynb
    deps:
      - data/inputs/21_adaptation_figures.py
      - params.yaml
      - results/${profile}/adaptation/runs.csv
      - results/${profile}/adaptation/summary.csv
      - results/${profile}/adaptation/controls.csv
      - results/${profile}/adaptation/diagnostics.csv
      - results/${profile}/adaptation/methods.csv
      - results/${profile}/adaptation/kernels.csv
      - results/${profile}/adaptation/comparisons.csv
      - results/${profile}/adaptation/kernel_comparisons.csv
      - results/${profile}/adaptation/domains.csv
      - results/${profile}/adaptation/clock.csv
      - results/${profile}/adaptation/copies.csv
      - results/${profile}/adaptation/convergence.csv
      - results/${profile}/adaptation/agreement.csv
      - results/${profile}/adaptation/cost.csv
      - results/${profile}/adaptation/exponents.csv
      - results/${profile}/adaptation/published.csv
      - results/${profile}/adaptation/timings.csv
      - src/qklab
    outs:
      - results/${profile}/adaptation/figures: *uncached

  benchmark:
    cmd: qklab papermill notebooks/40_benchmark.ipynb
    params: [table, "${profile}.benchmark"]
    deps: [data/inputs/40_benchmark.py, data/inputs/kernels.json, data/inputs/benchmark.json,
           "${table.path}", data/raw, *own,
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - results/${profile}/benchmark/runs.csv: *uncached
      - results/${profile}/benchmark/summary.csv: *uncached
      - results/${profile}/benchmark/methods.csv: *uncached
      - results/${profile}/benchmark/comparisons.csv: *uncached
      - results/${profile}/benchmark/controls.csv: *uncached
      - results/${profile}/benchmark/detector_comparisons.csv: *uncached
      - results/${profile}/benchmark/timings.csv: *uncached
      - results/${profile}/benchmark/shift.csv: *uncached
      - results/${profile}/benchmark/shift_summary.csv: *uncached
      - results/${profile}/benchmark/predictions.parquet: *uncached
      - results/${profile}/benchmark/provenance.json: *uncached

  benchmark_figures:
    cmd: qklab papermill notebooks/41_benchmark_figures.ipynb
    deps:
      - data/inputs/41_benchmark_figures.py
      - params.yaml
      - results/${profile}/benchmark/runs.csv
      - results/${profile}/benchmark/summary.csv
      - results/${profile}/benchmark/methods.csv
      - results/${profile}/benchmark/comparisons.csv
      - results/${profile}/benchmark/controls.csv
      - results/${profile}/benchmark/detector_comparisons.csv
      - results/${profile}/benchmark/timings.csv
      - results/${profile}/benchmark/shift.csv
      - results/${profile}/benchmark/shift_summary.csv
      - src/qklab
    outs:
      - results/${profile}/benchmark/figures: *uncached

  training:
    cmd: qklab papermill notebooks/45_training.ipynb
    params: [table]
    deps: [data/inputs/45_training.py, data/inputs/training.json,
           "${table.path}", data/raw, *own,
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - results/${profile}/training/runs.csv: *uncached
      - results/${profile}/training/summary.csv: *uncached
      - results/${profile}/training/controls.csv: *uncached
      - results/${profile}/training/diagnostics.csv: *uncached
      - results/${profile}/training/comparisons.csv: *uncached
      - results/${profile}/training/curves.csv: *uncached
      - results/${profile}/training/parameters.csv: *uncached
      - results/${profile}/training/predictions.parquet: *uncached
      - results/${profile}/training/provenance.json: *uncached

  supervised_prepare:
    cmd: qklab papermill notebooks/60_supervised_prepare.ipynb
    deps: [data/inputs/60_supervised_prepare.py, data/inputs/supervised.json, *own,
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - data/folds/${profile}
      - results/${profile}/supervised/datasets.csv: *uncached

  supervised_kernels:
    cmd: qklab papermill notebooks/61_supervised_kernels.ipynb
    deps: [data/inputs/61_supervised_kernels.py, data/inputs/supervised.json,
           "data/folds/${profile}",
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - data/kernels/${profile}/supervised: {persist: true}
      - results/${profile}/supervised/diagnostics.csv: *uncached

  supervised_train:
    cmd: qklab papermill notebooks/62_supervised_train.ipynb
    deps: [data/inputs/62_supervised_train.py, data/inputs/supervised.json, *own,
           "data/folds/${profile}",
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - data/searches/${profile}: {persist: true}
      - results/${profile}/supervised/methods.csv: *uncached
      - results/${profile}/supervised/geometry.csv: *uncached
      - results/${profile}/supervised/timings.csv: *uncached

  supervised:
    cmd: qklab papermill notebooks/63_supervised.ipynb
    deps: [data/inputs/63_supervised.py, data/inputs/supervised.json,
           "data/searches/${profile}", "results/${profile}/supervised/methods.csv",
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - results/${profile}/supervised/runs.csv: *uncached
      - results/${profile}/supervised/scores.csv: *uncached
      - results/${profile}/supervised/comparisons.csv: *uncached
      - results/${profile}/supervised/controls.csv: *uncached
      - results/${profile}/supervised/checks.csv: *uncached
      - results/${profile}/supervised/learning.csv: *uncached
      - results/${profile}/supervised/qubits.csv: *uncached
      - results/${profile}/supervised/sweeps.csv: *uncached
      - results/${profile}/supervised/curves.csv: *uncached
      - results/${profile}/supervised/predictions.parquet: *uncached
      - results/${profile}/supervised/provenance.json: *uncached
    metrics:
      - results/${profile}/supervised/metrics.json: *uncached

  supervised_figures:
    cmd: qklab papermill notebooks/64_supervised_figures.ipynb
    deps:
      - data/inputs/64_supervised_figures.py
      - params.yaml
      - results/${profile}/supervised/runs.csv
      - results/${profile}/supervised/scores.csv
      - results/${profile}/supervised/comparisons.csv
      - results/${profile}/supervised/controls.csv
      - results/${profile}/supervised/checks.csv
      - results/${profile}/supervised/learning.csv
      - results/${profile}/supervised/qubits.csv
      - results/${profile}/supervised/sweeps.csv
      - results/${profile}/supervised/curves.csv
      - results/${profile}/supervised/methods.csv
      - results/${profile}/supervised/diagnostics.csv
      - results/${profile}/supervised/geometry.csv
      - src/qklab
    outs:
      - results/${profile}/supervised/figures: *uncached

  replay:
    cmd: qklab papermill notebooks/65_replay.ipynb
    deps: [data/inputs/65_replay.py, data/inputs/replay.json,
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *adaptation, *tabular, *data, *study]
    outs:
      - results/${profile}/replay/runs.csv: *uncached
      - results/${profile}/replay/summary.csv: *uncached
      - results/${profile}/replay/comparisons.csv: *uncached
      - results/${profile}/replay/controls.csv: *uncached
      - results/${profile}/replay/timings.csv: *uncached
      - results/${profile}/replay/provenance.json: *uncached

  replay_figures:
    cmd: qklab papermill notebooks/66_replay_figures.ipynb
    deps:
      - data/inputs/66_replay_figures.py
      - params.yaml
      - results/${profile}/replay/runs.csv
      - results/${profile}/replay/summary.csv
      - results/${profile}/replay/comparisons.csv
      - results/${profile}/replay/controls.csv
      - results/${profile}/replay/timings.csv
      - src/qklab
    outs:
      - results/${profile}/replay/figures: *uncached

  report:
    cmd: qklab papermill notebooks/50_report.ipynb --report
    deps:
      - notebooks/50_report.ipynb
      - params.yaml
      - results/${profile}/anomaly
      - results/${profile}/adaptation
      - results/${profile}/noise
      - results/${profile}/benchmark
      - results/${profile}/supervised
      - results/${profile}/replay
      - results/${profile}/training/runs.csv
      - results/${profile}/training/summary.csv
      - results/${profile}/training/controls.csv
      - results/${profile}/training/diagnostics.csv
      - results/${profile}/training/comparisons.csv
      - results/${profile}/training/curves.csv
      - results/${profile}/training/parameters.csv
      - src/qklab
    outs:
      - results/${profile}/report.html: *uncached
      - results/${profile}/tables: *uncached
      - results/${profile}/training/figures: *uncached
