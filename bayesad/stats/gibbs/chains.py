"""Running Gibbs chains on threads until they converge."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from bayesad.stats.cells import Cells
from bayesad.stats.gibbs.collapsed import run_collapsed
from bayesad.stats.gibbs.draws import Draws
from bayesad.stats.gibbs.hamiltonian import run_hamiltonian, tuned_metric
from bayesad.stats.gibbs.kernel import ChainTrace, KernelRows, MixtureModel, State, run_chain
from bayesad.stats.mixture.core import Core
from bayesad.stats.mixture.em import partition
from bayesad.stats.mixture.mixture import log_det_of
from bayesad.stats.sampling.convergence import CHAINS, Convergence
from bayesad.workers import run_tasks

DRAWS = 500
# Each chain continues from the best of a few short runs, since Gibbs seldom leaves a poor arrangement of components.
# With contamination, each short run begins with a different share of the robust core labelled as normal.
STARTS = (0.97, 0.9, 0.75, 0.6)
START_SWEEPS = 25
WARM_UP = 150
# The number of runs of plain Gibbs sweeps after which collapsed or Hamiltonian moves are added.
PLAIN_RUNS = 2
# A sweep with such moves counts as this many plain ones.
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
    """Return a starting state whose normal components partition the core's rows. Other rows start as anomalies."""
    filled = np.nan_to_num(cells.values)
    labels = np.full(len(cells), model.n_normal)
    magnitudes = np.abs(filled).max(axis=1)
    is_partitioned = is_core & (
        magnitudes <= np.quantile(magnitudes[is_core], share_normal if model.contaminated else 1)
    )
    n_clusters = model.n_normal
    if not model.contaminated and n_clusters > 1 and share_normal < STARTS[1]:
        # A row that lies far out may have a component to itself, which no partition would give it.
        clipped = np.clip(filled, -1e3, 1e3)
        centred = clipped - clipped.mean(axis=0)
        leverages = (centred * np.linalg.pinv(centred).T).sum(axis=1)
        farthest = leverages.argmax()
        n_clusters -= 1
        is_partitioned[farthest] = False
        labels[farthest] = n_clusters
    labels[is_partitioned] = partition(cells[is_partitioned], n_clusters, rng).argmax(axis=0)
    dofs = np.array([rng.uniform(4, 20) if model.student else np.inf, rng.uniform(4, 20)])
    return State(
        labels=labels,
        latent_scales=np.ones(len(cells)),
        filled=filled,
        dofs=dofs,
        rate=np.array([0.05]),
        scatter=model.normal.scatter.copy(),
    )


class GibbsChains:
    """The Gibbs chains of one mixture model.

    Each call of `advance` replaces their draws with those of a run that costs at least twice as much. After
    `PLAIN_RUNS` runs, sweeps also have collapsed moves if the table is small, and Hamiltonian ones if it is not.
    `within` may start the collapsed moves at once. With contamination, the rows outside the `core` start as anomalies.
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
        self._rows = KernelRows.of(cells)
        self._generators = rng.spawn(n_chains)
        self._is_core = np.ones(len(cells), bool) if core is None else core.holds(cells, model.n_normal)
        self._states: dict[int, State] = {}
        self._pilots: dict[int, ChainTrace] = {}

    def within(self, max_sweeps: int) -> Self:
        """Turn on collapsed moves from the start if they suit the model and `max_sweeps` affords them, and return self.

        On a small table, plain chains can agree on a mode of little mass, and so appear to have converged.
        """
        has_modes = self.model.n_normal > 1 or len(self.cells) <= MAX_DOUBTFUL_CORE_ROWS
        if has_modes and self._suitable_moves() == "collapsed" and max_sweeps >= DRAWS * MOVE_COST:
            self.moves = "collapsed"
        return self

    @property
    def cost(self) -> int:
        """The cost of the next run, in plain sweeps."""
        return DRAWS * self.thin * (MOVE_COST if self.moves else 1)

    def _run_plain(self, chain: int, state: State, draws: int, thin: int) -> ChainTrace:
        out = ChainTrace.empty(self.model, draws)
        run_chain(self.model, self._rows, state, out, thin, self._generators[chain])
        return out

    def _warmed_up(self, chain: int) -> State:
        """Return the best of a few starting states, judged by a short run from each, after its warm-up."""
        model = self.model
        rng = self._generators[chain]

        def final_log_likelihood(state: State) -> float:
            return self._run_plain(chain, state, 5, START_SWEEPS // 5).log_likelihoods[-3:].sum()

        shares = STARTS if model.n_normal > 1 or model.contaminated else STARTS[:1]
        starts = [_first_state(model, self.cells, self._is_core, share, rng) for share in shares]
        best = max(starts, key=final_log_likelihood)
        warm_up = run_collapsed if self.moves == "collapsed" else run_chain
        warm_up(model, self._rows, best, ChainTrace.empty(model, 1), WARM_UP, rng)
        return best

    def run(self, chain: int, draws: int = DRAWS) -> ChainTrace:
        """Continue one chain, or start it if it is new, and return its draws."""
        model = self.model
        rows = self._rows
        rng = self._generators[chain]
        if chain not in self._states:
            self._states[chain] = self._warmed_up(chain)
        state = self._states[chain]
        out = ChainTrace.empty(model, draws)
        if self.moves == "collapsed":
            run_collapsed(model, rows, state, out, self.thin, rng)
        elif self.moves == "hamiltonian":
            pilot = self._pilots.get(chain) or self._run_plain(chain, state, DRAWS, 1)
            run_hamiltonian(model, rows, state, out, self.thin, rng, tuned_metric(model, rows, state, pilot, rng))
        else:
            run_chain(model, rows, state, out, self.thin, rng)
        self._pilots[chain] = out
        return out

    def _suitable_moves(self) -> str:
        """Return the extra moves that suit the model and the table: "collapsed", "hamiltonian", or "" for none."""
        model = self.model
        if model.n_normal + model.contaminated == 1:
            return ""
        if len(self.cells) <= MAX_COLLAPSED_ROWS:
            return "collapsed" if self.cells.n_numbers <= MAX_COLLAPSED_COLUMNS else ""
        is_unconstrained = not (model.tied or model.spherical)
        return "hamiltonian" if is_unconstrained and model.n_parameters <= MAX_HAMILTONIAN_PARAMETERS else ""

    def collect(self, runs: Sequence[ChainTrace]) -> np.ndarray:
        """Keep these runs as the draws, lengthen the next run, and return the draws' log-likelihoods."""
        weights, means, whiteners, dofs, log_likelihoods = (
            np.concatenate(by_run) for by_run in zip(*runs, strict=True)
        )
        k = self.model.n_normal
        # A trace has one dof for F0 and one for F1, and the draws need one for each component.
        dofs = dofs[:, (np.arange(weights.shape[1]) >= k).astype(int)]
        self.draws = Draws(weights, means, whiteners, dofs, n_normal=k, n_chains=len(runs))
        self.best_draw = int(log_likelihoods.argmax())
        self.sweeps += self.cost
        self.thin *= 2
        if not self.moves and self.thin >= 2**PLAIN_RUNS and (moves := self._suitable_moves()):
            self.moves = moves
            self.thin = 1
        return log_likelihoods


def advance(group: Sequence[GibbsChains], n_jobs: int | None) -> None:
    """Run every chain of each model once more, in parallel, and update their draws and convergence."""
    tasks = [(chains, chain) for chains in group for chain in range(CHAINS)]
    label = f"Sampling K = {', '.join(str(chains.model.n_normal) for chains in group)}"
    runs = run_tasks(lambda task: task[0].run(task[1]), tasks, n_jobs, label)
    for position, chains in enumerate(group):
        log_likelihoods = chains.collect(runs[position * CHAINS : (position + 1) * CHAINS])
        traces = invariant_traces(chains.draws) | {"the log-likelihood": chains.draws.by_chain(log_likelihoods)}
        chains.convergence = Convergence.of(traces)
