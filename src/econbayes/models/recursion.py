"""New outcomes of a recursive system, in which one equation's outcome is among another's terms."""

import graphlib
from collections.abc import Mapping, Sequence

import numpy as np

from econbayes.arrays import Floats
from econbayes.data.formulas.coding import Coding
from econbayes.data.rows import Rows
from econbayes.errors import ModelError


def correlated_errors(roots: Floats, n_rows: int, rng: np.random.Generator) -> Floats:
    """Normal errors (row, outcome, draw), given each draw's root of their covariance."""
    return np.asarray(np.einsum("dij,rjd->rid", roots, rng.standard_normal((n_rows, roots.shape[1], len(roots)))))


class Recursion:
    """Each equation has one of `responses`, and one of `designs`.

    `ties` are the terms that an identity builds from the last design's columns and the outcomes, with its weights.

    Attributes:
        columns: The outcomes that are plain columns, mapped to their equations. Any term of those can be computed anew.
        order: The equations, each after those that feed it.
    """

    def __init__(self, responses: Sequence[Coding], designs: Sequence[Coding], ties: Mapping[str, Floats]) -> None:
        self._designs, self._outcomes, self._ties = designs, [response.names[0] for response in responses], ties
        self.columns = {
            response.names[0]: at for at, response in enumerate(responses) if response.names == response.formula.columns
        }
        feeds: dict[int, set[int]] = {at: set() for at in range(len(designs))}
        self._transforms: set[int] = set()  # the equations with a term such as I(y**2) or y:x
        for at, formula in enumerate(design.formula for design in designs):
            for term, factors in formula.terms.items():
                read = {name for text in factors for name in formula.expressions[text].columns}
                sources = {
                    k for k, response in enumerate(responses) if k != at and set(response.formula.columns) <= read
                }
                if term in self._outcomes:
                    sources = {self._outcomes.index(term)}
                elif term in ties:
                    sources = set(range(1, len(designs)))
                elif sources - set(self.columns.values()):
                    raise ModelError(
                        f"The term {term!r} cannot be computed from another equation's outcome, although it shares "
                        "its columns, so this system cannot be simulated. Make that outcome a column of its own."
                    )
                elif sources:
                    self._transforms.add(at)
                feeds[at] |= sources
        self.order, self.is_needed = list(graphlib.TopologicalSorter(feeds).static_order()), any(feeds.values())

    def matrices(self, at: int, rows: Rows, piece: slice, outcomes: Floats) -> Floats:
        """An equation's design (draw, row, column) at the outcomes (row, outcome, draw)."""
        design, (n_rows, _, count) = self._designs[at], outcomes.shape
        if at in self._transforms:
            frame = rows.frame.iloc[piece].iloc[np.tile(np.arange(n_rows), count)]
            frame = frame.assign(**{name: outcomes[:, k].T.ravel() for name, k in self.columns.items()})
            matrices = Rows(frame, frame.columns).matrix([design]).reshape(count, n_rows, -1).copy()
        else:
            matrices = np.tile(rows.matrix([design], piece), (count, 1, 1))
        for column, name in enumerate(design.names):
            if name in self._outcomes:
                matrices[..., column] = outcomes[:, self._outcomes.index(name)].T
            elif name in self._ties:
                fixed, by_outcome = np.split(self._ties[name], [-len(self._outcomes)])
                matrices[..., column] = (
                    rows.matrix(self._designs[-1:], piece) @ fixed + outcomes.T.swapaxes(1, 2) @ by_outcome
                )
        return matrices

    def solve(self, rows: Rows, piece: slice, coef: Floats, errors: Floats, binary: bool = False) -> Floats:
        """x′β + e (row, outcome, draw), where x has the new outcomes. A `binary` one is 1 where that is positive."""
        latent = errors.copy()
        parts = np.split(coef, np.cumsum([len(design.names) for design in self._designs]), axis=1)
        for at in self.order:
            matrices = self.matrices(at, rows, piece, (latent > 0).astype(float) if binary else latent)
            latent[:, at] += np.einsum("drk,dk->rd", matrices, parts[at])
        return latent
