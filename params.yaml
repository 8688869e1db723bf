# Every key is explained in docs/study.md, and checked before any work.
profile: quick # or paper
scheduler: null # a Dask scheduler, such as tcp://127.0.0.1:8786
shot_budget: null # the most shots ever to send to kernels.backend; a remote one needs it

# To study your own data, change the path and the label column. docs/your-paper.md shows how to
# add tables, feature maps, baselines and sweeps.
table:
  path: data/raw/creditcard.parquet
  label: Class
  scale: 0.1
  test_normal: 570
  test_anomalies: 30
synthetic:
  scale: 0.3

kernels:
  backend: null # or aer, fake_manila, ibm_...
  max_qubits: 10
  subsampling: {n_estimators: auto, min_samples: 50, max_samples: 100, calibration_samples: 250}
  methods:
    inversion: {model: inversion, shots: 1000}
    swap: {model: swap, shots: 1000}
    randomized: {model: randomized, bases: haar, n_bases: 30, shots: 9000}
    randomized_unmitigated: {model: randomized, bases: haar, n_bases: 30, shots: 9000, mitigate: false}
    vs_inversion: {model: inversion, shots: 1000, ensemble: subsampling}
    vs_randomized: {model: randomized, bases: haar, n_bases: 30, shots: 9000, ensemble: subsampling}
    rotated_randomized: {model: randomized, bases: haar, n_bases: 30, shots: 9000, ensemble: rotated}
    rbf: {model: rbf}
    vs_rbf: {model: rbf, ensemble: subsampling}
    rotated_rbf: {model: rbf, ensemble: rotated}
    isolation_forest: {model: isolation_forest}
    nearest_neighbours: {model: neighbours}

train:
  nu: 0.1
  combine: [mean, max]

# Classification and regression. A data set is `{path: data/own/table.csv, label: COLUMN}`, or one
# of scikit-learn's. A kernel without a `sweep` is tuned over three bandwidths and three values of C.
supervised:
  datasets:
    breast_cancer: {bundled: breast_cancer, n_features: 6}
    wine: {bundled: wine, n_features: 6}
    diabetes: {bundled: diabetes, n_features: 6}
  methods:
    iqp: {model: inversion, reps: 2}
    rbf: {model: rbf}

# `enabled: false` in a study's section switches that study off.
quick:
  anomaly:
    seeds: 4
    sizes: [250, 500, 750]
    n_features: 6
    features: [2, 4, 6, 8, 16, 20, 28]
    n_train: 500
    curves: {bandwidths: 5, shots: [10, 100, 1000]}
  adaptation:
    seeds: 4
    components: {digits-mnist: 10, digits-background: 10, moons: 4}
    rows: 256
    mu: 1.0
    qubits: 6
    svm_rows: 255
    svm_shots: [1000, 10000, 100000, 1000000, 10000000]
    circuit_rows: 64
    clock_bits: [3, 4, 5, 6, 8, 10, 12]
    variational_shots: 10000
    sizes: [32, 64, 128, 256]
    benchmarks: []
  noise:
    seeds: 3
    error: {n_rows: 40, n_qubits: [3, 6], shots_per_row: [3000, 27000, 270000]}
    detection: {n_train: 300, n_qubits: 3, reps: 2, scale: 0.2, shots: 10000, readout: 0.05, depolarising: 0.01, strengths: [0, 1, 2, 4]}
    repeats: 3
    sizes: [100, 300, 1000]
  benchmark:
    seeds: 2
    datasets: [table, breast_cancer, digits, wine]
    n_train: 300
    n_test: 500
    shots: 1000
    shift: {seeds: 3, rows: 128, components: 27, mu: 1.0}
  training:
    seeds: 4
    max_iter: 60
    batch_size: 128
    covariant: {qubits: 7, rows: 60}
    detection: {n_train: 300, n_features: 6}
    adaptation: {rows: 256, qubits: 6}
  supervised: {seeds: 1, folds: 3, inner_folds: 3, train_fractions: [0.5], features: [2]}
  replay:
    sets: {linearly_separable: [2], hidden_manifold: [3], two_curves: [4]}
    max_projected_features: 2
    skipped_methods: [projected_documented, projected_bandwidth, iqp_surrogate]

paper:
  anomaly:
    seeds: 15
    sizes: [250, 500, 750, 1000, 1250, 1500]
    n_features: 6
    features: [2, 3, 4, 5, 6, 7, 8, 9, 10, 16, 20, 28]
    n_train: 500
    curves: {bandwidths: 7, shots: [10, 100, 1000, 10000]}
    wide: {features: [16, 20, 28], seeds: 5, max_bond_dimension: 16, doubled_seeds: 1}
  adaptation:
    seeds: 10
    components: {digits-mnist: 10, digits-background: 10, moons: 4}
    rows: 512
    mu: 1.0
    qubits: 6
    svm_rows: 255
    svm_shots: [1000, 10000, 100000, 1000000, 10000000]
    circuit_rows: 64
    clock_bits: [3, 4, 5, 6, 8, 10, 12]
    variational_shots: 10000
    sizes: [16, 32, 64, 128, 256, 512, 1024]
    benchmarks: [digits, coil, office]
  noise:
    seeds: 10
    error: {n_rows: 50, n_qubits: [2, 3, 4, 5, 6, 7], shots_per_row: [9000, 27000, 90000, 270000]}
    detection: {n_train: 500, n_qubits: 4, reps: 2, scale: 0.2, shots: 10000, readout: 0.05, depolarising: 0.01, strengths: [0, 0.5, 1, 2, 4]}
    repeats: 5
    sizes: [100, 300, 1000, 3000]
  benchmark:
    seeds: 5
    # The detector's settings were chosen on the first twelve; the last eight are held out.
    datasets: [annthyroid, breastw, cardio, Ionosphere, mammography, pendigits, Pima, satimage-2, shuttle, vowels, Waveform, WDBC,
               glass, Hepatitis, Lymphography, optdigits, vertebral, WBC, WPBC, yeast]
    n_train: 1000
    n_test: 1900
    shots: 1000
    shift: {seeds: 15, rows: 512, components: 27, mu: 1.0}
  training:
    seeds: 10
    max_iter: 100
    batch_size: 256
    covariant: {qubits: 10, rows: 100}
    detection: {n_train: 500, n_features: 6}
    adaptation: {rows: 512, qubits: 6}
  supervised: {seeds: 5, folds: 5, inner_folds: 3, train_fractions: [0.15, 0.3, 0.6], features: [2, 4, 8, 10]}
  # A sample of the 114 sets; docs/replay.md has the time for all of them.
  replay:
    sets:
      linearly_separable: [4, 8, 12, 14, 16]
      hidden_manifold: [4, 8, 12, 14, 16]
      two_curves: [4, 8, 12, 14, 16]
      hidden_manifold_diff: [4, 10, 16]
      hyperplanes_diff: [4, 10, 16]
      two_curves_diff: [4, 10, 16]
    max_projected_features: 12
