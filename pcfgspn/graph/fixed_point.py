"""The least fixed point of a polynomial system x = f(x).

Each term of f is a weight times at most two unknowns. Sums are solved by Newton's method
(Etessami and Yannakakis 2009), one strongly connected component at a time.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.sparse import coo_array, eye_array
lazy from scipy.sparse.linalg import splu

from pcfgspn.graph.closure import DivergenceError, find_cycles
from pcfgspn.graph.semirings import LOG, MAX, Semiring, log

# The tolerance within which a sum of weights, or a spectral radius, counts as 1.
TOLERANCE = 1e-11
MAX_NEWTON_STEPS = 200
DENSE_SOLVE_LIMIT = 400


@dataclass(frozen=True)
class System:
    """x[targets[t]] += weight[t] * x[lefts[t]] * x[rights[t]], over `size` unknowns. Index -1 denotes 1."""

    size: int
    targets: np.ndarray
    lefts: np.ndarray
    rights: np.ndarray

    def _select_terms(self, terms: np.ndarray) -> System:
        return System(self.size, self.targets[terms], self.lefts[terms], self.rights[terms])

    def _restrict_to(self, cycle: np.ndarray) -> System:
        """Renumbers the unknowns in `cycle`. The others become -1."""
        local = np.full(self.size + 1, -1)
        local[cycle] = np.arange(len(cycle))
        return System(len(cycle), local[self.targets], local[self.lefts], local[self.rights])

    def evaluate_terms(self, semiring: Semiring, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        x = np.append(x, semiring.one)
        return semiring.times(weights, semiring.times(x[self.lefts], x[self.rights]))

    def iterate(self, semiring: Semiring, weights: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """Iterates from zero, at most `rounds` times. Returns x, and a mask of what the last round changed."""
        x = np.full(self.size, semiring.zero, weights.dtype)
        changed = np.zeros(self.size, bool)
        for _ in range(rounds):
            previous = x
            x = semiring.sum_into(self.size, self.targets, self.evaluate_terms(semiring, weights, x))
            changed = x != previous
            if not changed.any():
                break
        return x, changed

    @cached_property
    def support(self) -> np.ndarray:
        """(size,) bool: the unknowns that are nonzero if all weights are nonzero."""
        known = np.append(np.zeros(self.size, bool), True)
        pending = np.arange(len(self.targets))
        while (ready := known[self.lefts[pending]] & known[self.rights[pending]]).any():
            known[self.targets[pending[ready]]] = True
            pending = pending[~known[self.targets[pending]]]
        return known[:-1]

    @cached_property
    def _nonzero_terms(self) -> np.ndarray:
        support = np.append(self.support, True)
        return np.flatnonzero(support[self.lefts] & support[self.rights])

    def list_dependencies(self) -> tuple[np.ndarray, np.ndarray]:
        """The edges of the dependency graph, as (targets, sources)."""
        sources = np.concatenate([self.lefts, self.rights])
        return np.tile(self.targets, 2)[sources >= 0], sources[sources >= 0]

    @cached_property
    def _cycles(self) -> list[np.ndarray]:
        """The cyclic components, in topological order."""
        return find_cycles(self.size, *self._select_terms(self._nonzero_terms).list_dependencies())

    def solve_max(self, log_weights: np.ndarray) -> np.ndarray:
        """The solution in the max semiring."""
        nonzero = self._nonzero_terms
        x, changed = self._select_terms(nonzero).iterate(MAX, log_weights[nonzero], self.size + 2)
        if changed.any():
            raise DivergenceError(np.flatnonzero(changed))
        return x

    def count_derivations(self, semiring: Semiring) -> np.ndarray:
        """The solution with all weights 1. A cycle gives infinity in logs, and any value modulo a prime."""
        infinite = np.zeros(self.size + 1, bool)
        infinite[np.concatenate([self.targets[:0], *self._cycles])] = True
        nonzero = self._nonzero_terms
        weights = np.where(infinite[self.targets[nonzero]], np.inf if semiring.in_logs else 0.0, semiring.one)
        cut = [np.where(infinite[self.targets[nonzero]], -1, side[nonzero]) for side in (self.lefts, self.rights)]
        x, _ = System(self.size, self.targets[nonzero], *cut).iterate(semiring, weights, self.size + 2)
        return x

    def solve_log_sums(self, log_weights: np.ndarray) -> np.ndarray:
        """The log of the solution in the real semiring. Raises DivergenceError if there is none."""
        nonzero = self._nonzero_terms
        system = self._select_terms(nonzero)
        log_weights = log_weights[nonzero]
        x = np.append(np.full(self.size, -np.inf), 0.0)
        pending = np.arange(len(nonzero))
        for cycle in (*self._cycles, None):
            # Evaluate each acyclic unknown as soon as all its dependencies are solved.
            while len(pending):
                blocked = np.zeros(self.size, bool)
                unready = np.isneginf(x[system.lefts[pending]]) | np.isneginf(x[system.rights[pending]])
                blocked[system.targets[pending[unready]]] = True
                ready = ~blocked[system.targets[pending]]
                if not ready.any():
                    break
                part = system._select_terms(pending[ready])
                terms = part.evaluate_terms(LOG, log_weights[pending[ready]], x[:-1])
                x[part.targets] = LOG.sum_into(self.size, part.targets, terms)[part.targets]
                pending = pending[~ready]
            if cycle is not None:
                inner = np.isin(system.targets[pending], cycle)
                x[cycle] = system._select_terms(pending[inner])._solve_cycle(cycle, log_weights[pending[inner]], x)
                pending = pending[~inner]
        return x[:-1]

    def _solve_cycle(self, cycle: np.ndarray, log_weights: np.ndarray, known: np.ndarray) -> np.ndarray:
        system = self._restrict_to(cycle)
        for side, local in (self.lefts, system.lefts), (self.rights, system.rights):
            log_weights = log_weights + np.where(local < 0, known[side], 0)
        weights = np.exp(np.minimum(log_weights, 700))
        # At the critical point Newton's method stalls near 1e-8, so a mass of 1 is decided by the spectral radius.
        is_proper = np.abs(np.bincount(system.targets, weights) - 1).max() < TOLERANCE
        if is_proper and system.compare_spectral_radius(weights) <= 0:
            return np.zeros(len(cycle))
        try:
            log_best = system.solve_max(log_weights)  # Scaled by its best derivation, each unknown is near 1.
        except DivergenceError:
            raise DivergenceError(cycle) from None
        weights = np.exp(system.evaluate_terms(LOG, log_weights, log_best) - log_best[system.targets])
        x = np.zeros(len(cycle))
        for _ in range(MAX_NEWTON_STEPS):
            padded = np.append(x, 1.0)
            left = padded[system.lefts]
            right = padded[system.rights]
            residual = np.bincount(system.targets, weights * left * right, len(x)) - x
            if (np.abs(residual) <= 4e-16 * x).all():
                break
            change = system._solve_linear(np.concatenate([weights * right, weights * left]), residual)
            if not (change > -1e-9 * x - 1e-300).all() and np.abs(residual / np.maximum(x, 1)).max() > 1e-13:
                raise DivergenceError(cycle)  # Newton iterates increase monotonically if a solution exists.
            if not np.isfinite(change).all() or (change <= 1e-15 * x).all():
                break
            x += change
        if not 0 < x.min() <= x.max() < 1e250:
            raise DivergenceError(cycle)
        return log_best + log(x)

    def _solve_linear(self, slopes: np.ndarray, constants: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Solves (I - J) y = constants. `slopes` (2 T,) are the terms' partial derivatives: lefts, then rights."""
        rows, columns = self.list_dependencies()
        slopes = slopes[np.concatenate([self.lefts, self.rights]) >= 0]
        if transposed:
            rows, columns = columns, rows
        try:
            if self.size <= DENSE_SOLVE_LIMIT:
                jacobian = np.bincount(rows * self.size + columns, slopes, self.size**2).reshape(self.size, -1)
                return np.linalg.solve(np.eye(self.size) - jacobian, constants)
            solver = splu((eye_array(self.size) - coo_array((slopes, (rows, columns)), (self.size,) * 2)).tocsc())
            return solver.solve(constants)
        except np.linalg.LinAlgError, RuntimeError:  # Singular
            return np.full(self.size, np.nan)

    def compare_spectral_radius(self, probabilities: np.ndarray) -> int:
        """The sign of (spectral radius - 1), for the branching process with these term `probabilities`."""
        for sign, margin in ((-1, 1 + TOLERANCE), (0, 1 - 10 * TOLERANCE)):
            # I - J has a positive solution for a positive right side exactly when J's radius is below 1.
            if (self._solve_linear(np.tile(probabilities * margin, 2), np.ones(self.size)) > 0).all():
                return sign
        return 1

    def compute_probabilities(self, log_weights: np.ndarray, log_sums: np.ndarray) -> np.ndarray:
        """Each term's probability given its target."""
        probabilities = np.zeros(len(self.targets))
        terms = self._nonzero_terms
        part = self._select_terms(terms)
        probabilities[terms] = np.exp(part.evaluate_terms(LOG, log_weights[terms], log_sums) - log_sums[part.targets])
        return probabilities

    def compute_expected_counts(self, probabilities: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The adjoint: each term's expected count, given the number of derivations that start at each unknown."""
        return self._solve_linear(np.tile(probabilities, 2), starts, transposed=True)[self.targets] * probabilities

    def compute_expected_totals(self, probabilities: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """For each unknown, the expectation over its derivations of the sum of their terms' non-negative `amounts`.

        It is infinite where a derivation can reach a critical component.
        """
        infinite = np.zeros(self.size + 1, bool)
        for cycle in self._cycles:
            terms = np.isin(self.targets, cycle)
            component = self._select_terms(terms)._restrict_to(cycle)
            infinite[cycle] = component.compare_spectral_radius(probabilities[terms]) >= 0
        used = probabilities > 0
        while (reaches := used & ~infinite[self.targets] & (infinite[self.lefts] | infinite[self.rights])).any():
            infinite[self.targets[reaches]] = True
        probabilities = np.where(infinite[self.targets], 0, probabilities)
        mean_amounts = np.bincount(self.targets, probabilities * np.where(used, amounts, 0), self.size)
        return np.where(infinite[:-1], np.inf, self._solve_linear(np.tile(probabilities, 2), mean_amounts))
