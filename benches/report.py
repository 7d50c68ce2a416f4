"""The command line, the Markdown tables and the verdict, which all the benchmarks share."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import Any, NamedTuple


class Target(NamedTuple):
    measure: str
    value: float
    bound: float
    unit: str = "x"
    at_most: bool = False

    @property
    def met(self) -> bool:
        return self.value <= self.bound if self.at_most else self.value >= self.bound


class Suite(NamedTuple):
    """Each part takes the cases and the number of rounds. `--<option>` replaces the cases."""

    name: str
    parts: Iterable[Callable[..., list[Target]]]
    option: str
    cases: Sequence[object]
    case: Any  # Their class, a NamedTuple of integers.

    def parse(self, text: str) -> object:
        return self.case(*map(int, text.split(",")))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def microseconds(times: Iterable[float]) -> str:
    value = median(times) * 1e6
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def main(description: str | None, *suites: Suite) -> int:
    """Runs the parts that the command line names, and returns 1 if a target is missed."""
    parts = {part.__name__: (suite, part) for suite in suites for part in suite.parts}
    names = [suite.name for suite in suites]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=[*names, *parts], default=names)
    parser.add_argument("--rounds", type=int, default=40)
    for suite in suites:
        parser.add_argument(
            f"--{suite.option}",
            nargs="+",
            default=suite.cases,
            type=suite.parse,
            metavar=",".join(suite.case._fields).upper(),
        )
    options = parser.parse_args()

    targets = []
    for name, (suite, part) in parts.items():
        if name in options.only or suite.name in options.only:
            targets += part(getattr(options, suite.option), options.rounds)
    table("Targets", "Measure", "Result", "Target", "")
    for target in targets:
        result = f"{target.value:.{2 if target.unit == 'x' else 1}f}{target.unit}"
        bound = f"{target.bound:g}{target.unit} or {'less' if target.at_most else 'more'}"
        row(target.measure, result, bound, "met" if target.met else "MISSED")
    return 0 if all(target.met for target in targets) else 1
