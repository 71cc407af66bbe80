"""From a list of edges to the features of each node that mark laundering and intrusion."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesad.errors import InputError, listing
from bayesad.files.frames import Table, as_frame, require_columns
from bayesad.files.parsing.dates import as_seconds, read_times
from bayesad.files.parsing.numbers import as_text, read_numbers
from bayesad.graphs.attributes import attribute_features
from bayesad.graphs.cycles import cycles_within_limits
from bayesad.graphs.structure import busiest_spell, triangles
from bayesad.tables.roles import guess_role

# Fan-in and fan-out count new partners within this share of the whole record.
SPELL = 0.1
# Shorter cycles than this are counted from the adjacency matrix, whatever their times and amounts.
MIN_LONGER_CYCLE = 4
_TIME_NAMES = ("time", "date", "step", "day", "when")
_AMOUNT_NAMES = ("amount", "value", "weight", "bytes")


def _mentions(name: Hashable, words: tuple[str, ...]) -> bool:
    return any(word in str(name).lower() for word in words)


def _amount_and_time(
    edges: pd.DataFrame, amount: Hashable | None, time: Hashable | None
) -> tuple[Hashable | None, Hashable | None]:
    """Return the columns of amounts and of times, guessing from names and contents any that is not given."""
    if amount is not None:
        amount = require_columns([amount], edges.columns, "node_table")[0]
    if time is not None:
        time = require_columns([time], edges.columns, "node_table")[0]
    roles = {name: guess_role(name, edges[name], True)[0] for name in edges.columns[2:] if name not in (amount, time)}
    if time is None:
        times = (name for name, role in roles.items() if role == "timestamp" or _mentions(name, _TIME_NAMES))
        time = next(times, None)
    if amount is None:
        numbers = [name for name, role in roles.items() if role == "number" and name != time]
        choices = [name for name in numbers if _mentions(name, _AMOUNT_NAMES)] or numbers
        if len(choices) > 1:
            raise InputError(
                f"The amount could be any of {listing(map(repr, choices))}. Name it with amount= (--amount)."
            )
        amount = choices[0] if choices else None
    return amount, time


def _number_nodes(edges: pd.DataFrame, nodes: pd.DataFrame | None) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """All nodes, those of `nodes` first, and the positions among them of each edge's source and target."""
    is_incomplete = edges.iloc[:, :2].isna().any(axis=1)
    if is_incomplete.any():
        position = is_incomplete.to_numpy().argmax()
        raise InputError(f"Edge {position + 1} lacks its source or target. Fill it in, or drop the edge.")
    listed = pd.Series([] if nodes is None else nodes.index)
    if not listed.is_unique:
        raise InputError(
            f"nodes lists these more than once: {listing(listed[listed.duplicated()])}. Give each one row."
        )
    name_columns = [column for column in (listed, edges.iloc[:, 0], edges.iloc[:, 1]) if len(column)]
    # A column with one name among its numbers is read as text, and must still match the columns that were not.
    if len({column.dtype.kind in "iuf" for column in name_columns}) > 1:
        name_columns = [as_text(column) for column in name_columns]
    codes, names = pd.factorize(pd.concat(name_columns, ignore_index=True), sort=nodes is None)
    sources, targets = codes[-2 * len(edges) :].reshape(2, -1)
    return pd.Index(names, name="node" if nodes is None else nodes.index.name or "node"), sources, targets


def _flows(sources: np.ndarray, targets: np.ndarray, amounts: np.ndarray, n: int) -> dict[str, np.ndarray]:
    weights = np.abs(np.nan_to_num(amounts))
    received = np.bincount(targets, weights, n)
    sent = np.bincount(sources, weights, n)
    by_node = pd.Series(np.tile(np.abs(amounts), 2)).groupby(np.r_[sources, targets])
    sizes = by_node.agg(mean_amount="mean", smallest_amount="min", largest_amount="max").reindex(range(n))
    return {"flow_in": received, "flow_out": sent} | {str(name): column.to_numpy() for name, column in sizes.items()}


def _fans(sources: np.ndarray, targets: np.ndarray, times: np.ndarray, n: int) -> dict[str, np.ndarray]:
    """Return the most new partners that each node receives from, and sends to, within any one spell."""
    first_contacts = (
        pd.DataFrame({"source": sources, "target": targets, "time": times})
        .dropna()
        .groupby(["source", "target"])
        .min()
        .reset_index()
    )
    span = np.ptp(first_contacts["time"]) if first_contacts["time"].nunique() > 1 else 1
    relative_times = (first_contacts["time"] - first_contacts["time"].min()).to_numpy() / span
    return {
        "fan_in": busiest_spell(first_contacts["target"].to_numpy(), relative_times, SPELL, n),
        "fan_out": busiest_spell(first_contacts["source"].to_numpy(), relative_times, SPELL, n),
    }


def _window(given: Any, times: np.ndarray) -> float:
    """Return the most time that a cycle may take, in the unit of `times`, from the `cycle_time` setting."""
    if given is None:
        return float(np.nanmax(times) - np.nanmin(times)) / 4
    try:
        return float(given) if np.asarray(given).dtype.kind in "iuf" else pd.Timedelta(given).total_seconds()
    except ValueError:
        raise InputError(
            f"cycle_time is a length of time such as '30D', or a number in the times' unit, not {given!r}."
        ) from None


def node_table(
    edges: Table,
    nodes: Table = None,
    *,
    amount: Hashable | None = None,
    time: Hashable | None = None,
    cycle_length: int = 10,
    cycle_time: Any = None,
    cycle_tolerance: float = 0.2,
) -> pd.DataFrame:
    """Turn a list of edges into one row per node, for `Detector`.

    Parameters
    ----------
    edges : array-like or DataFrame of shape (n_edges, n_columns)
        A table whose first two columns are source and target.
    nodes : DataFrame, default=None
        Attributes, indexed by node. Their rows come first, in order, and their columns are kept.
    amount : column name, default=None
        The column of `edges` that holds amounts, if names and contents do not show which it is.
    time : column name, default=None
        Likewise for times.
    cycle_length : int, default=10
        The most edges in a longer cycle. Those are sought if the edges have times.
    cycle_time : float, str or Timedelta, default=None
        The most time from its first edge to its last, such as "30D". The default is a quarter of the record.
    cycle_tolerance : float, default=0.2
        The share by which each of its amounts may differ from the one before.

    Returns
    -------
    DataFrame
        Indexed by node: degrees, flows, cycles, odd attributes and egonet features [1]_. docs/graphs.md describes the
        columns.

    References
    ----------
    .. [1] Akoglu, L., McGlohon, M. and Faloutsos, C. (2010). OddBall: spotting anomalies in weighted graphs.
       Proceedings of PAKDD, 410-421.

    Examples
    --------
    >>> import pandas as pd
    >>> from bayesad.graphs import node_table
    >>> edges = pd.DataFrame({"from": ["a", "a", "b"], "to": ["b", "c", "c"]})
    >>> node_table(edges)["out_degree"].astype(int).to_dict()
    {'a': 2, 'b': 1, 'c': 0}
    """
    edges = as_frame(edges)
    nodes = None if nodes is None else as_frame(nodes)
    if edges.shape[1] < 2 or not len(edges):
        raise InputError(f"Edges need a source and a target column and at least one row, and have shape {edges.shape}.")
    if not (isinstance(cycle_length, int) and cycle_length >= MIN_LONGER_CYCLE and cycle_tolerance >= 0):
        raise InputError("cycle_length must be a whole number from 4 up, and cycle_tolerance a share such as 0.2.")
    amount, time = _amount_and_time(edges, amount, time)
    index, sources, targets = _number_nodes(edges, nodes)
    n = len(index)
    is_link = sources != targets
    sources = sources[is_link]
    targets = targets[is_link]
    edges = edges[is_link]
    links = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (n, n)).minimum(1)
    neighbours = links.maximum(links.T).tocsr()
    degrees = neighbours.sum(axis=1)
    n_triangles, n_cycles_of_3 = triangles(links)

    columns = {"in_degree": links.sum(axis=0), "out_degree": links.sum(axis=1)}
    if links.nnz < len(sources):
        columns["repeated_edges"] = (
            np.bincount(np.r_[sources, targets], minlength=n) - columns["in_degree"] - columns["out_degree"]
        )
    amounts = np.ones(len(edges)) if amount is None else read_numbers(edges[[amount]])[0][:, 0]
    if amount is not None:
        columns |= _flows(sources, targets, amounts, n)
    if time is not None and len(edges):
        times = as_seconds(read_times(edges[time]))
        columns |= _fans(sources, targets, times, n)
        limits = MIN_LONGER_CYCLE, cycle_length, _window(cycle_time, times), float(cycle_tolerance)
        columns["longer_cycles"] = cycles_within_limits(sources, targets, times, amounts, n, limits)
    columns |= {"cycles_of_2": links.multiply(links.T).sum(axis=1), "cycles_of_3": n_cycles_of_3}
    with np.errstate(invalid="ignore", divide="ignore"):
        columns["egonet_density"] = 2 * (degrees + n_triangles) / (degrees * (degrees + 1))
        columns["neighbour_degree"] = np.exp(neighbours @ np.log(np.maximum(degrees, 1)) / degrees)
    if links.nnz == neighbours.nnz:
        # Every link is listed both ways, so the graph has no directions.
        columns = {"degree": degrees, "triangles": n_triangles} | {
            name: feature
            for name, feature in columns.items()
            if (not name.endswith(("_degree", "_out")) and "cycles" not in name) or name == "neighbour_degree"
        }
    table = pd.DataFrame(columns, index)
    if nodes is None:
        return table
    attributes = nodes.reset_index(drop=True).reindex(range(n)).set_axis(index)
    table = table.assign(**attribute_features(attributes, neighbours))
    return table.join(attributes.rename(columns={name: f"{name}_given" for name in table}))
