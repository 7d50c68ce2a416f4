"""What the workers of the training benchmark load. Each returns a note, and the job to time."""

import importlib
from collections.abc import Callable
from contextlib import ExitStack

from jobs import resident
from training_tasks import Task
from turns import Job

CHECKED_STEPS = 5


def steps(
    cleanup: ExitStack, module: str, task: Task, options: dict[str, bool] | None = None
) -> tuple[list[float], Job]:
    """The note is the first losses. The module comes by name, so that no other library loads."""
    trainer = importlib.import_module(module).trainer
    step: Callable[[], float] = trainer(task, cleanup, **options or {})
    return [step() for _ in range(CHECKED_STEPS)], step


def resident_over(cleanup: ExitStack, task: Task, count: int) -> tuple[tuple[int, int], Job]:
    """The note is the bytes that are resident before and after `count` steps."""
    _, step = steps(cleanup, "training_tannin", task)

    def after(count: int) -> int:
        for _ in range(count):
            step()
        return resident()

    # The batches' own list grows during their first round.
    before = after(count // 2)
    return (before, after(count)), step
