"""Running Gibbs chains on threads until they converge."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
from scipy.special import betainc, betaincinv

from bayesad.inference.convergence import Convergence
from bayesad.inference.mixture.collapsed import run_collapsed
from bayesad.inference.mixture.conjugate import NormalWishart, draw_component
from bayesad.inference.mixture.draws import Draws
from bayesad.inference.mixture.em import partition
from bayesad.inference.mixture.gibbs import DOF_RATE, DOF_SHAPE, MixtureModel, Rows, State, Trace, run_chain
from bayesad.inference.mixture.hamiltonian import run_hamiltonian, tuned_metric
from bayesad.inference.mixture.mixture import log_det_of
from bayesad.preprocessing.cells import Cells
from bayesad.workers import run_tasks

CHAINS, DRAWS = 4, 500
# Each chain goes on from the best of a few short runs, since Gibbs seldom leaves a poor arrangement of components.
# With contamination, each of those begins with a different share of the rows taken as normal.
STARTS, START_SWEEPS, WARM_UP = (0.97, 0.9, 0.75, 0.6), 25, 150
# A sweep with further moves counts as this many plain ones.
PLAIN_RUNS, MOVE_COST = 2, 8
# A chain is stranded if its mean log-likelihood is this many posterior deviations below another's.
STRANDED = 2.5
MAX_COLLAPSED_ROWS, MAX_COLLAPSED_COLUMNS, MAX_HAMILTONIAN_PARAMETERS = 400, 16, 200


def invariant_traces(draws: Draws) -> dict[str, np.ndarray]:
    """Quantities that do not change when components swap labels, as (chain, draw) arrays."""
    normal = draws.normal_only()
    traces = {f"weight {rank + 1} by size": weights for rank, weights in enumerate(np.sort(normal.weights).T[:0:-1])}
    traces["the components' spread"] = (normal.weights * log_det_of(normal.whiteners)).sum(axis=1)
    traces["the overall mean"] = (normal.weights * normal.means.sum(axis=2)).sum(axis=1)
    traces["the degrees of freedom"] = np.minimum(draws.dofs[:, 0], 1e9)
    traces["the share of anomalies"] = draws.rates
    return {name: draws.by_chain(trace) for name, trace in traces.items()}


def _first_state(model: MixtureModel, cells: Cells, share_normal: float, rng: np.random.Generator) -> State:
    filled = np.nan_to_num(cells.values)
    labels = np.full(len(cells), model.n_normal)
    size = np.abs(filled).max(axis=1)
    tame = size <= np.quantile(size, share_normal if model.contaminated else 1)
    labels[tame] = partition(cells[tame], model.n_normal, rng).argmax(axis=0)
    dofs = np.array([rng.uniform(4, 20) if model.student else np.inf, rng.uniform(4, 20)])
    return State(labels, np.ones(len(cells)), filled, dofs, np.array([0.05]), model.normal.scatter.copy())


class Chains:
    """The chains of one model. Each call of `advance` replaces their draws with those of a run at least twice as dear.

    After `PLAIN_RUNS`, sweeps also have collapsed moves if the table is small, and Hamiltonian ones if it is not.
    """

    draws: Draws
    convergence: Convergence

    def __init__(self, model: MixtureModel, cells: Cells, rng: np.random.Generator, n_chains: int = CHAINS) -> None:
        self.model, self.cells, self.thin, self.sweeps, self.moves = model, cells, 1, 0, ""
        self._rows, self._generators = Rows.of(cells), rng.spawn(n_chains)
        self._states: dict[int, State] = {}
        self._pilots: dict[int, Trace] = {}

    @property
    def cost(self) -> int:
        """Of the next run, in plain sweeps."""
        return DRAWS * self.thin * (MOVE_COST if self.moves else 1)

    def _plain(self, chain: int, state: State, draws: int, thin: int) -> Trace:
        run_chain(self.model, self._rows, state, out := Trace.empty(self.model, draws), thin, self._generators[chain])
        return out

    def run(self, chain: int, draws: int = DRAWS) -> Trace:
        model, rows, rng = self.model, self._rows, self._generators[chain]
        if chain not in self._states:
            shares = STARTS if model.n_normal > 1 or model.contaminated else STARTS[:1]
            starts = [_first_state(model, self.cells, share, rng) for share in shares]
            self._states[chain] = max(
                starts, key=lambda own: self._plain(chain, own, 5, START_SWEEPS // 5).fits[-3:].sum()
            )
            if self._suitable_moves() == "collapsed":
                run_collapsed(model, rows, self._states[chain], Trace.empty(model, 1), WARM_UP // 3, rng)
            self._plain(chain, self._states[chain], 1, WARM_UP)
        state, out = self._states[chain], Trace.empty(model, draws)
        if self.moves == "collapsed":
            run_collapsed(model, rows, state, out, self.thin, rng)
        elif self.moves == "hamiltonian":
            pilot = self._pilots.get(chain) or self._plain(chain, state, DRAWS, 1)
            run_hamiltonian(model, rows, state, out, self.thin, rng, tuned_metric(model, rows, state, pilot, rng))
        else:
            run_chain(model, rows, state, out, self.thin, rng)
        self._pilots[chain] = out
        return out

    def _suitable_moves(self) -> str:
        model = self.model
        if model.n_normal + model.contaminated == 1:
            return ""
        if len(self.cells) <= MAX_COLLAPSED_ROWS:
            return "collapsed" * (self.cells.n_numbers <= MAX_COLLAPSED_COLUMNS)
        return "hamiltonian" * (model.n_parameters <= MAX_HAMILTONIAN_PARAMETERS)

    def _rescue(self, runs: Sequence[Trace]) -> None:
        """A chain that is stranded in a far poorer mode starts its next run from the best one's state."""
        levels = np.array([own.fits[len(own.fits) // 2 :].mean() for own in runs])
        best, spread = int(levels.argmax()), np.median([own.fits.std() for own in runs])
        for chain in np.flatnonzero(levels < levels[best] - STRANDED * spread).tolist():
            self._states[chain], self._pilots[chain] = deepcopy(self._states[best]), runs[best]

    def collect(self, runs: Sequence[Trace]) -> np.ndarray:
        """Keep these runs as the draws, and return their log-likelihoods."""
        weights, means, whiteners, dofs, fits = (np.concatenate(parts) for parts in zip(*runs, strict=True))
        k = self.model.n_normal
        dofs = dofs[:, (np.arange(weights.shape[1]) >= k).astype(int)]
        self.draws = Draws(weights, means, whiteners, dofs, k, len(runs))
        self.best_draw, self.sweeps, self.thin = int(fits.argmax()), self.sweeps + self.cost, 2 * self.thin
        self._rescue(runs)
        if not self.moves and self.thin >= 2**PLAIN_RUNS and (moves := self._suitable_moves()):
            self.moves, self.thin = moves, 1
        return fits


def advance(group: Sequence[Chains], n_jobs: int | None) -> None:
    tasks = [(chains, chain) for chains in group for chain in range(CHAINS)]
    label = f"Sampling K = {', '.join(str(chains.model.n_normal) for chains in group)}"
    runs = run_tasks(lambda task: task[0].run(task[1]), tasks, n_jobs, label)
    for place, chains in enumerate(group):
        fits = chains.collect(runs[place * CHAINS : (place + 1) * CHAINS])
        traces = invariant_traces(chains.draws) | {"the log-likelihood": chains.draws.by_chain(fits)}
        chains.convergence = Convergence.of(traces)


def independent_draws(model: MixtureModel, distribution: NormalWishart, size: int, rng: np.random.Generator) -> Draws:
    """Draws in which the normal components follow `distribution`, and everything else its prior."""
    k, d = model.n_normal, len(distribution.centre)
    count = k + model.contaminated
    means, whiteners = np.empty((size, count, d)), np.zeros((size, count, d, d))
    for s in range(size):
        own = (
            distribution._replace(scatter=distribution.scatter * rng.standard_exponential(d))
            if model.shared_scale
            else distribution
        )
        for c in range(count):
            draw_component(own if c < k else model.anomaly, model.diagonal, rng, means[s, c], whiteners[s, c])
    weights = rng.dirichlet(np.full(k, model.concentration), size)
    dofs = 1 + rng.gamma(DOF_SHAPE, 1 / DOF_RATE, (size, 2))
    if not model.student:
        dofs[:, 0] = np.inf
    if model.contaminated:
        rates = betaincinv(model.rate_a, model.rate_b, rng.random((size, 1)) * betainc(model.rate_a, model.rate_b, 0.5))
        weights = np.hstack([weights * (1 - rates), rates])
    return Draws(weights, means, whiteners, dofs[:, (np.arange(count) >= k).astype(int)], k, CHAINS)
