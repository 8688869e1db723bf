# `qklab papermill` checks params.yaml and runs the notebook under this Python. No parameter is
# written into a command. Outputs `persist`, so that a failed stage deletes no finished work.
# A method can name any class of the library, so each experiment depends on every package but
# `reporting` and `cli`. Device counts are in data/counts, which no stage declares.
stages:
  prepare:
    cmd: qklab papermill notebooks/10_prepare.ipynb
    params: [table, synthetic, kernels.methods, "${profile}.anomaly"]
    deps:
      - notebooks/10_prepare.ipynb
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
      - &tabular src/qklab/tabular
      - &adaptation src/qklab/adaptation
      - &data src/qklab/data
      - &study src/qklab/study
    outs:
      - data/prepared/${profile}

  kernels:
    cmd: qklab papermill notebooks/11_kernels.ipynb
    params: [kernels, "${profile}.anomaly"]
    deps: [notebooks/11_kernels.ipynb, "data/prepared/${profile}",
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *tabular, *adaptation, *data, *study]
    outs:
      - data/kernels/${profile}/simulated: {persist: true}

  train:
    cmd: qklab papermill notebooks/12_train.ipynb
    params: [kernels, train, "${profile}.anomaly"]
    deps: [notebooks/12_train.ipynb, "data/prepared/${profile}", "data/kernels/${profile}/simulated",
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *tabular, *adaptation, *data, *study]
    outs:
      - data/trained/${profile}: {persist: true}
      - results/${profile}/anomaly/timings.csv: &uncached {persist: true, cache: false}

  evaluate:
    cmd: qklab papermill notebooks/13_evaluate.ipynb
    params: [table, synthetic, kernels, train, "${profile}.anomaly"]
    deps: [notebooks/13_evaluate.ipynb, "data/trained/${profile}",
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *tabular, *adaptation, *data, *study]
    outs:
      - results/${profile}/anomaly/runs.csv: *uncached
      - results/${profile}/anomaly/summary.csv: *uncached
      - results/${profile}/anomaly/methods.csv: *uncached
      - results/${profile}/anomaly/comparisons.csv: *uncached
      - results/${profile}/anomaly/differences.csv: *uncached
      - results/${profile}/anomaly/sweeps.csv: *uncached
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
      - notebooks/14_figures.ipynb
      - results/${profile}/anomaly/runs.csv
      - results/${profile}/anomaly/methods.csv
      - results/${profile}/anomaly/comparisons.csv
      - results/${profile}/anomaly/differences.csv
      - results/${profile}/anomaly/sweeps.csv
      - results/${profile}/anomaly/timings.csv
      - src/qklab
    outs:
      - results/${profile}/anomaly/figures: *uncached

  noise:
    cmd: qklab papermill notebooks/30_noise.ipynb
    params: [table, kernels.subsampling, "${profile}.noise"]
    deps: [notebooks/30_noise.ipynb, "${table.path}", *own,
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *tabular, *adaptation, *data, *study]
    outs:
      - results/${profile}/noise/error.csv: *uncached
      - results/${profile}/noise/detection.csv: *uncached
      - results/${profile}/noise/spread.csv: *uncached
      - results/${profile}/noise/cost.csv: *uncached
      - results/${profile}/noise/device.csv: *uncached
      - results/${profile}/noise/provenance.json: *uncached

  noise_figures:
    cmd: qklab papermill notebooks/31_noise_figures.ipynb
    deps:
      - notebooks/31_noise_figures.ipynb
      - results/${profile}/noise/error.csv
      - results/${profile}/noise/device.csv
      - results/${profile}/noise/detection.csv
      - results/${profile}/noise/cost.csv
      - src/qklab
    outs:
      - results/${profile}/noise/figures: *uncached

  adaptation:
    cmd: qklab papermill notebooks/20_adaptation.ipynb
    params: ["${profile}.adaptation"]
    deps: [notebooks/20_adaptation.ipynb, data/raw/mnist_8x8.csv, *own,
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *tabular, *adaptation, *data, *study]
    outs:
      - results/${profile}/adaptation/runs.csv: *uncached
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
      - results/${profile}/adaptation/provenance.json: *uncached

  adaptation_figures:
    cmd: qklab papermill notebooks/21_adaptation_figures.ipynb
    deps:
      - notebooks/21_adaptation_figures.ipynb
      - results/${profile}/adaptation/runs.csv
      - results/${profile}/adaptation/methods.csv
      - results/${profile}/adaptation/kernels.csv
      - results/${profile}/adaptation/comparisons.csv
      - results/${profile}/adaptation/domains.csv
      - results/${profile}/adaptation/clock.csv
      - results/${profile}/adaptation/copies.csv
      - results/${profile}/adaptation/convergence.csv
      - results/${profile}/adaptation/agreement.csv
      - results/${profile}/adaptation/cost.csv
      - results/${profile}/adaptation/timings.csv
      - src/qklab
    outs:
      - results/${profile}/adaptation/figures: *uncached

  benchmark:
    cmd: qklab papermill notebooks/40_benchmark.ipynb
    params: [table, kernels.subsampling, kernels.methods, "${profile}.anomaly.n_features",
             "${profile}.benchmark"]
    deps: [notebooks/40_benchmark.ipynb, "${table.path}", data/raw, *own,
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *tabular, *adaptation, *data, *study]
    outs:
      - results/${profile}/benchmark/runs.csv: *uncached
      - results/${profile}/benchmark/summary.csv: *uncached
      - results/${profile}/benchmark/methods.csv: *uncached
      - results/${profile}/benchmark/comparisons.csv: *uncached
      - results/${profile}/benchmark/timings.csv: *uncached
      - results/${profile}/benchmark/shift.csv: *uncached
      - results/${profile}/benchmark/shift_summary.csv: *uncached
      - results/${profile}/benchmark/provenance.json: *uncached

  benchmark_figures:
    cmd: qklab papermill notebooks/41_benchmark_figures.ipynb
    deps:
      - notebooks/41_benchmark_figures.ipynb
      - results/${profile}/benchmark/summary.csv
      - results/${profile}/benchmark/methods.csv
      - results/${profile}/benchmark/shift.csv
      - results/${profile}/benchmark/shift_summary.csv
      - src/qklab
    outs:
      - results/${profile}/benchmark/figures: *uncached

  training:
    cmd: qklab papermill notebooks/45_training.ipynb
    # The whole profile, because its `training` section is optional and DVC requires a named key.
    params: [table, "${profile}"]
    deps: [notebooks/45_training.ipynb, "${table.path}", data/raw/mnist_8x8.csv,
           *methods, *root, *utils, *circuits, *storage, *devices, *simulation, *execution,
           *kernels, *anomaly, *tabular, *adaptation, *data, *study]
    outs:
      - results/${profile}/training/runs.csv: *uncached
      - results/${profile}/training/comparisons.csv: *uncached
      - results/${profile}/training/curves.csv: *uncached
      - results/${profile}/training/parameters.csv: *uncached
      - results/${profile}/training/provenance.json: *uncached

  report:
    cmd: qklab papermill notebooks/50_report.ipynb --report
    deps:
      - notebooks/50_report.ipynb
      - results/${profile}/anomaly
      - results/${profile}/adaptation
      - results/${profile}/noise
      - results/${profile}/benchmark
      - results/${profile}/training/runs.csv
      - results/${profile}/training/comparisons.csv
      - results/${profile}/training/curves.csv
      - results/${profile}/training/parameters.csv
      - results/${profile}/training/provenance.json
      - src/qklab
    outs:
      - results/${profile}/report.html: *uncached
      - results/${profile}/tables: *uncached
      - results/${profile}/training/figures: *uncached
