"""Context columns that a workflow adjusts for, as the design matrix of a smooth regression."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesad.tables.basis import Basis
from bayesad.tables.layout import Layout
from bayesad.tables.roles import GivenRoles


@dataclass(frozen=True)
class Covariates:
    """A line and a curve for each number, an offset for each level, and products of two. All are centred."""

    layout: Layout
    basis: Basis
    roles: dict[Hashable, str]

    @classmethod
    def fit(cls, table: pd.DataFrame, context: Sequence[Hashable], curved: bool = True) -> Self:
        table = table[list(context)]
        assigned = GivenRoles.read(table.columns, context, (), None).of(table)
        roles = {name: role for name, (role, _) in assigned.items()}
        layout = Layout.fit(table, roles=roles, transform=False)
        return cls(layout, Basis.fit(layout.encode(layout.align(table), quietly=True)[0], curved=curved), roles)

    def design(self, table: pd.DataFrame) -> np.ndarray:
        """Return the (n, b) design, whose first column is 1. A term whose context is empty takes its average."""
        return self.basis.design(self.layout.encode(self.layout.align(table[list(self.roles)]), quietly=True)[0])[0]
