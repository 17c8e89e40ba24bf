"""A made-up graph, for a model whose project hands it one from the data as a setting."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch


@dataclass(frozen=True)
class RandomGraph:
    """Stands for the graph among the settings, which are compared and stored. The model gets `made()`."""

    form: Literal["tensor", "array", "edges"]
    count: int = 0  # of graphs in a list; 0 for a single one
    nodes: int = 0

    def __str__(self) -> str:
        return f"{self.count} random graphs" if self.count > 1 else "a random graph"

    def made(self) -> Any:
        return [self._one(seed) for seed in range(self.count)] if self.count else self._one(0)

    def _one(self, seed: int) -> Any:
        """Undirected and connected, with loops, and normalised so that its powers stay small."""
        weights = np.random.default_rng(seed).uniform(0.1, 1, (self.nodes, self.nodes))
        weights = np.triu(weights * ((weights > 0.6) | np.eye(self.nodes, k=1, dtype=bool)), 1)
        weights = weights + weights.T + np.eye(self.nodes)
        if self.form == "edges":
            return torch.tensor(np.array(weights.nonzero()))
        degrees = weights.sum(axis=0)
        weights = (weights / np.sqrt(np.outer(degrees, degrees))).astype("float32")
        return torch.tensor(weights) if self.form == "tensor" else weights
