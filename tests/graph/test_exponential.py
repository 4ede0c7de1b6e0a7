import numpy as np

from pcfgspn.graph.native.exponential import compute_exponentials


def test_single_precision_loses_no_more_than_its_logs_do():
    logs = np.linspace(-87, 0, 100_003, dtype=np.float32)
    errors = compute_exponentials(logs, 0, np.empty_like(logs)) / np.exp(logs.astype(np.float64)) - 1
    assert (np.abs(errors) <= 2.0**-22 * np.maximum(1, -logs / 2)).all()


def test_zeros_ones_and_nan_under_a_shift_for_each_row():
    logs = np.array([[-np.inf, -1e30, -200, 5, np.nan], [-np.inf, -1e30, -200, -7, np.nan]], np.float32).repeat(
        9, axis=1
    )
    weights = compute_exponentials(logs, np.array([[5], [-7]]), np.empty_like(logs))
    np.testing.assert_array_equal(weights, np.array([[0, 0, 0, 1, np.nan]] * 2).repeat(9, axis=1))
