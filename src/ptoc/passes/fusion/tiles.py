"""Tiles whose axes carry labels. An axis of one element is left out, so a batch of one costs nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ptoc.ir import Builder, Value


class Tile(NamedTuple):
    value: Value
    labels: tuple[int, ...]

    @staticmethod
    def of(b: Builder, value: Value, labels: Sequence[int]) -> Tile:
        """From a value with an axis for each label."""
        kept = {label: size for label, size in zip(labels, value.shape) if size > 1}
        return Tile(b.reshape(value, tuple(kept.values())), tuple(kept))

    def renamed(self, labels: Sequence[int]) -> Tile:
        return Tile(self.value, tuple(labels[label] for label in self.labels))

    def along(self, b: Builder, labels: Sequence[int]) -> Value:
        """With an axis for each of these labels, ready to broadcast along those that it lacks."""
        if not self.labels:
            return self.value
        order = [self.labels.index(label) for label in labels if label in self.labels]
        value = self.value if order == sorted(order) else b.transpose(self.value, order)
        sizes = dict(zip(self.labels, self.value.shape))
        return b.reshape(value, tuple(sizes.get(label, 1) for label in labels))

    def filling(self, b: Builder, sizes: Mapping[int, int]) -> Value:
        """With an axis of this size for each label."""
        return b.broadcast(self.along(b, list(sizes)), tuple(sizes.values()))
