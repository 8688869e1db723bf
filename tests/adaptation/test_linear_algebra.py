import numpy as np
import pytest
from adaptation.reference import compute_angle, draw_domains, solve_dense_tca
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel

from qklab import Device, LinearAlgebraQTCA, dry_run, metered
from qklab.adaptation.quantum.peaks import UnresolvedSpectrumError
from qklab.adaptation.quantum.readout import compute_pair_probabilities, reconstruct_state
from qklab.data.domains import embedded_domains

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def fit_angle(model, X, domains):
    model.set_params(random_state=0).fit(X, sample_domain=domains)
    K = {"linear": X @ X.T, "primal": X}.get(model.kernel)
    K = rbf_kernel(X, gamma=model.gamma_) if K is None else K
    return compute_angle(
        model.weights_, solve_dense_tca(K, domains, model.n_components, model.mu)[1]
    )


def build_rings(points):
    points_on_circle = np.exp(2j * np.pi * np.arange(points) / points)
    both = np.append(points_on_circle, 2 * points_on_circle)
    return np.column_stack([both.real, both.imag]), np.repeat([1, -1], points)


@pytest.mark.parametrize("name", ["digits-background", "moons"])
@pytest.mark.parametrize("rows", [16, 100, pytest.param(1024, marks=pytest.mark.slow)])
def test_defaults_within_five_degrees(name, rows):
    data = embedded_domains(name, rows, seed=rows)
    assert fit_angle(LinearAlgebraQTCA(10, kernel="rbf"), data.X, data.sample_domain) < 5


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    rows=st.integers(12, 70),
    count=st.integers(1, 6),
    kernel=st.sampled_from(["linear", "primal", "rbf"]),
    mu=st.sampled_from([0.01, 1, 10]),
    spread=st.sampled_from([0.3, 1, 10]),
)
def test_random_problems_within_five_degrees(rows, count, kernel, mu, spread):
    X, domains = draw_domains(rows, 6, seed=rows + count)
    assert fit_angle(LinearAlgebraQTCA(count, kernel=kernel, mu=mu), spread * X, domains) < 5


def test_fit_rejects_small_clock():
    data = embedded_domains("moons", 64, 0)
    with pytest.raises(UnresolvedSpectrumError, match="8 bits"):
        fit_angle(LinearAlgebraQTCA(10, kernel="rbf", qpca_bits=8), data.X, data.sample_domain)


def test_fit_rejects_excess_components():
    X, domains = draw_domains(20, 1)
    with pytest.raises(UnresolvedSpectrumError, match="n_components"):
        LinearAlgebraQTCA(2).fit(np.hstack([X, X]), sample_domain=domains)


def test_fit_handles_repeated_eigenvalues():
    assert fit_angle(LinearAlgebraQTCA(2, kernel="rbf"), *build_rings(12)) < 5
    with pytest.warns(UserWarning, match="equal eigenvalues"):
        fit_angle(LinearAlgebraQTCA(1, kernel="rbf"), *build_rings(12))


def test_readout_error_falls_with_shots():
    X, domains = draw_domains(32, 4)
    many, exact = (fit_angle(LinearAlgebraQTCA(shots=s), X, domains) for s in (10**5, None))
    with pytest.warns(UserWarning, match="Raise shots"):
        few = fit_angle(LinearAlgebraQTCA(shots=500), X, domains)
    assert few > 5 * many > 10 * exact


def test_readout_signs_on_disconnected_support():
    state = np.zeros((64, 1))
    state[[0, 7, 56], 0] = 0.8, -0.36, 0.48
    rng = np.random.default_rng(0)
    estimated, _ = reconstruct_state(
        lambda mask, shot_fraction: rng.multinomial(
            int(shot_fraction * 1e5), compute_pair_probabilities(state, mask)
        ),
        6,
    )
    assert compute_angle(estimated[:, None], state) < 1


def test_fit_rejects_insufficient_copies():
    data = embedded_domains("moons", 16, 0)
    model = LinearAlgebraQTCA(kernel="rbf", copies=10**8)
    assert fit_angle(model, data.X, data.sample_domain) < 5
    with pytest.raises(UnresolvedSpectrumError, match="copies"):
        fit_angle(model.set_params(copies=100), data.X, data.sample_domain)


def test_resources_grow_with_rows():
    small, large = (
        LinearAlgebraQTCA(kernel="rbf", random_state=0).fit(data.X, None, data.sample_domain)
        for data in (embedded_domains("moons", rows, 0) for rows in (32, 256))
    )
    assert 4 < large.resources_.attempts_per_copy / small.resources_.attempts_per_copy < 16
    # System and reference, three clocks with their ancillas, and qPCA's clock.
    assert large.resources_.qubits == 16 + 2 + 6 + 2 + large.resources_.qpca_bits
    assert large.cost_.shots > 2 * large.resources_.shots


def test_fit_on_statevectors():
    data = embedded_domains("digits-background", 64, 0)
    model = LinearAlgebraQTCA(3, kernel="rbf", backend="statevector")
    assert fit_angle(model, data.X, data.sample_domain) < 5


@pytest.mark.slow
def test_fit_on_aer_matches_dry_run():
    data = embedded_domains("moons", 4, 1)
    model = LinearAlgebraQTCA(kernel="rbf", backend="aer", random_state=0)
    planned = dry_run(model.fit, data.X, sample_domain=data.sample_domain)
    assert fit_angle(model, data.X, data.sample_domain) < 5
    assert planned == model.cost_
    assert model.resources_.runs < 0.1 * model.cost_.shots


@pytest.mark.parametrize(("rows", "message"), [(4, "passes post-selection"), (64, "statevector")])
def test_fit_rejects_infeasible_job(rows, message):
    X, domains = draw_domains(rows, 4)
    with metered() as meter, pytest.raises(ValueError, match=message):
        LinearAlgebraQTCA(backend="aer", shots=100).fit(X, sample_domain=domains)
    assert meter.cost.circuits == 0


def test_refit_reuses_stored_counts(tmp_path):
    data, device = embedded_domains("moons", 4, 1), Device("aer", store=tmp_path)
    model = LinearAlgebraQTCA(1, kernel="rbf", clock_bits=3, shots=100_000, backend=device)
    model.fit(data.X, sample_domain=data.sample_domain)
    first, stored = model.weights_, sorted(tmp_path.rglob("*"))
    assert np.array_equal(model.fit(data.X, sample_domain=data.sample_domain).weights_, first)
    assert sorted(tmp_path.rglob("*")) == stored
