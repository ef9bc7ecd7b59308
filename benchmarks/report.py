"""Choosing rows, and printing each as soon as it is measured."""

import argparse
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import filter as matching
from typing import NamedTuple

import pytest

PATTERN_HELP = "words of a row's name, joined by dashes; a row is measured if it has all the words of any pattern"


class MeasurementError(Exception):
    """A row has no figure that can be trusted."""


def is_chosen(name: str, patterns: Sequence[str]) -> bool:
    words = name.split("-")
    return not patterns or any(all(matching(words, word) for word in pattern.split("-")) for pattern in patterns)


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("expected a number above 0")
    return float(text)


def whole(text: str) -> int:
    positive(text)
    return int(text)


def scaled(count: int, scale: float, least: int = 1) -> int:
    return max(round(count * scale), least)


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[math.ceil(share * len(values)) - 1]


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


class Table:
    """A Markdown table on standard output."""

    def __init__(self, *columns: str) -> None:
        self.complete = True
        self._width = len(columns)
        self.add(*columns)
        self.add(*["---"] * self._width)

    def add(self, *cells: str) -> None:
        padded = [*cells, *[""] * (self._width - len(cells))]
        print("|", " | ".join(" ".join(cell.replace("|", "/").split()) for cell in padded), "|", flush=True)

    @contextmanager
    def attempting(self, name: str) -> Iterator[None]:
        """A row that can't be measured says why, and the others go on."""
        try:
            yield
        except pytest.skip.Exception as absent:  # how the servers say that a program is not installed
            self.add(name, f"skipped: {absent}")
        except MeasurementError as error:
            self.complete = False
            self.add(name, f"FAILED: {error}")


class Finding(NamedTuple):
    """A figure of the service, against its target."""

    work: str
    measured: str
    target: str
    met: bool

    def cells(self) -> list[str]:
        return [self.work, self.measured, self.target, "met" if self.met else "short"]
