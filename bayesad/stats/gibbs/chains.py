"""Running Gibbs chains on threads until they converge."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from bayesad.stats.cells import Cells
from bayesad.stats.gibbs.collapsed import run_collapsed
from bayesad.stats.gibbs.draws import Draws
from bayesad.stats.gibbs.hamiltonian import run_hamiltonian, tuned_metric
from bayesad.stats.gibbs.kernel import MixtureModel, Rows, State, Trace, run_chain
from bayesad.stats.mixture.core import Core
from bayesad.stats.mixture.em import partition
from bayesad.stats.mixture.mixture import log_det_of
from bayesad.stats.sampling.convergence import CHAINS, Convergence
from bayesad.workers import run_tasks

DRAWS = 500
# Each chain goes on from the best of a few short runs, since Gibbs seldom leaves a poor arrangement of components.
# With contamination, each of those begins with a different share of the robust core taken as normal.
STARTS = (0.97, 0.9, 0.75, 0.6)
START_SWEEPS = 25
WARM_UP = 150
# A sweep with further moves counts as this many plain ones.
PLAIN_RUNS = 2
MOVE_COST = 8
MAX_COLLAPSED_ROWS = 400
MAX_COLLAPSED_COLUMNS = 16
MAX_HAMILTONIAN_PARAMETERS = 200
# Up to this many rows, whether a group outside the core is anomalous may be in doubt, and the chains must try both.
MAX_DOUBTFUL_CORE_ROWS = 100


def invariant_traces(draws: Draws) -> dict[str, np.ndarray]:
    """Quantities that do not change when components swap labels, as (chain, draw) arrays."""
    normal = draws.normal_only()
    traces = {f"weight {rank + 1} by size": weights for rank, weights in enumerate(np.sort(normal.weights).T[:0:-1])}
    traces["the components' spread"] = (normal.weights * log_det_of(normal.whiteners)).sum(axis=1)
    traces["the overall mean"] = (normal.weights * normal.means.sum(axis=2)).sum(axis=1)
    traces["the degrees of freedom"] = np.minimum(draws.dofs[:, 0], 1e9)
    traces["the share of anomalies"] = draws.rates
    return {name: draws.by_chain(trace) for name, trace in traces.items()}


def _first_state(
    model: MixtureModel, cells: Cells, is_core: np.ndarray, share_normal: float, rng: np.random.Generator
) -> State:
    filled = np.nan_to_num(cells.values)
    labels = np.full(len(cells), model.n_normal)
    size = np.abs(filled).max(axis=1)
    tame = is_core & (size <= np.quantile(size[is_core], share_normal if model.contaminated else 1))
    n_spread = model.n_normal
    if not model.contaminated and n_spread > 1 and share_normal < STARTS[1]:
        # A row that lies far out may have a component to itself, which no partition would give it.
        centred = np.clip(filled, -1e3, 1e3) - np.clip(filled, -1e3, 1e3).mean(axis=0)
        far = (centred * np.linalg.pinv(centred).T).sum(axis=1).argmax()
        n_spread, tame[far], labels[far] = n_spread - 1, False, n_spread - 1
    labels[tame] = partition(cells[tame], n_spread, rng).argmax(axis=0)
    dofs = np.array([rng.uniform(4, 20) if model.student else np.inf, rng.uniform(4, 20)])
    return State(labels, np.ones(len(cells)), filled, dofs, np.array([0.05]), model.normal.scatter.copy())


class Chains:
    """The chains of one model. Each call of `advance` replaces their draws with those of a run at least twice as dear.

    After `PLAIN_RUNS`, sweeps also have collapsed moves if the table is small, and Hamiltonian ones if it is not.
    `within` may start the collapsed ones at once. With contamination, the rows outside the `core` start as anomalies.
    """

    draws: Draws
    convergence: Convergence

    def __init__(
        self,
        model: MixtureModel,
        cells: Cells,
        rng: np.random.Generator,
        n_chains: int = CHAINS,
        core: Core | None = None,
    ) -> None:
        self.model = model
        self.cells = cells
        self.thin = 1
        self.sweeps = 0
        self.moves = ""
        self._rows = Rows.of(cells)
        self._generators = rng.spawn(n_chains)
        self._is_core = np.ones(len(cells), bool) if core is None else core.holds(cells, model.n_normal)
        self._states: dict[int, State] = {}
        self._pilots: dict[int, Trace] = {}

    def within(self, max_sweeps: int) -> Self:
        """Plain chains on a small table can agree on a mode of little mass, so they get moves from the start."""
        has_modes = self.model.n_normal > 1 or len(self.cells) <= MAX_DOUBTFUL_CORE_ROWS
        if has_modes and self._suitable_moves() == "collapsed" and max_sweeps >= DRAWS * MOVE_COST:
            self.moves = "collapsed"
        return self

    @property
    def cost(self) -> int:
        """Of the next run, in plain sweeps."""
        return DRAWS * self.thin * (MOVE_COST if self.moves else 1)

    def _plain(self, chain: int, state: State, draws: int, thin: int) -> Trace:
        run_chain(self.model, self._rows, state, out := Trace.empty(self.model, draws), thin, self._generators[chain])
        return out

    def run(self, chain: int, draws: int = DRAWS) -> Trace:
        model = self.model
        rows = self._rows
        rng = self._generators[chain]
        if chain not in self._states:
            shares = STARTS if model.n_normal > 1 or model.contaminated else STARTS[:1]
            starts = [_first_state(model, self.cells, self._is_core, share, rng) for share in shares]
            self._states[chain] = max(
                starts, key=lambda own: self._plain(chain, own, 5, START_SWEEPS // 5).fits[-3:].sum()
            )
            warm_up = run_collapsed if self.moves == "collapsed" else run_chain
            warm_up(model, rows, self._states[chain], Trace.empty(model, 1), WARM_UP, rng)
        state = self._states[chain]
        out = Trace.empty(model, draws)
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

    def collect(self, runs: Sequence[Trace]) -> np.ndarray:
        """Keep these runs as the draws, and return their log-likelihoods."""
        weights, means, whiteners, dofs, fits = (np.concatenate(parts) for parts in zip(*runs, strict=True))
        k = self.model.n_normal
        dofs = dofs[:, (np.arange(weights.shape[1]) >= k).astype(int)]
        self.draws = Draws(weights, means, whiteners, dofs, k, len(runs))
        self.best_draw, self.sweeps, self.thin = int(fits.argmax()), self.sweeps + self.cost, 2 * self.thin
        if not self.moves and self.thin >= 2**PLAIN_RUNS and (moves := self._suitable_moves()):
            self.moves = moves
            self.thin = 1
        return fits


def advance(group: Sequence[Chains], n_jobs: int | None) -> None:
    tasks = [(chains, chain) for chains in group for chain in range(CHAINS)]
    label = f"Sampling K = {', '.join(str(chains.model.n_normal) for chains in group)}"
    runs = run_tasks(lambda task: task[0].run(task[1]), tasks, n_jobs, label)
    for place, chains in enumerate(group):
        fits = chains.collect(runs[place * CHAINS : (place + 1) * CHAINS])
        traces = invariant_traces(chains.draws) | {"the log-likelihood": chains.draws.by_chain(fits)}
        chains.convergence = Convergence.of(traces)
