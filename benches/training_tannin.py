"""A training step in Tannin, as one plan."""

from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_double, c_int64, c_size_t, c_void_p

import numpy as np

import model_tannin
from contenders import address, handle
from session import F32, I32, MEAN, STORED, Session, Tensor, lengths
from training_tasks import BETAS, EPS, LR, WEIGHT_DECAY, Block, Images, Learner, Task, Text


def logits(s: Session, task: Learner, x: Tensor) -> Tensor:
    if isinstance(task, Text):
        model = task.model()
        return model_tannin.logits(s, model, x, s.weight(model.positions))
    return of_images(s, task, x)


def of_images(s: Session, task: Images, x: Tensor) -> Tensor:
    *convolutions, head = task.layers()
    for weight, bias in convolutions:
        x = s.op("conv2d", x, s.weight(weight), s.weight(bias), *7 * [1])
        x = s.op("max_pool2d", s.op("relu", x), 2, 2, 2, 2, 0, 0)
    x = s.op("matmul", s.weight(head.weight), s.op("flatten", x, 1, -1))
    return s.op("add", x, s.weight(head.bias))


def two_passes(s: Session, task: Block) -> Callable[[], float]:
    """The plans of `Ffn`: one forward, and one that reads what that has stored."""
    problem = task.problem()
    h, d_out = (s.op("input_nd", F32, *lengths(*problem.h.shape)) for _ in range(2))
    w1, w2 = map(s.weight, problem.weights[0])
    out = s.op("matmul", w2, s.op("gelu", s.op("matmul", w1, h)))
    wanted, gradients, three = (c_void_p * 3)(h, w1, w2), (c_void_p * 3)(), c_size_t(3)
    s.check(s.lib.tnn_grad_with(s.handle, out, d_out, wanted, three, gradients, STORED))
    forward = s.replay(out, problem.h.shape, s.writer(h, problem.h))
    backward, d_h = s.op("plan_new", gradients, three), np.empty_like(problem.h)
    write, read = s.writer(d_out, problem.h), (address(d_h), c_size_t(d_h.size))

    def step() -> float:
        forward()
        s.check(write())
        s.check(s.lib.tnn_plan_run(backward))
        s.check(s.lib.tnn_download_f32(s.handle, c_void_p(gradients[0]), *read))
        return float(np.abs(d_h[-1]).sum())

    return step


def trainer(task: Task, cleanup: ExitStack, backend: str = "cpu") -> Callable[[], float]:
    """Each call writes a batch, takes a step, and reads its loss."""
    if isinstance(task, Block):
        return two_passes(Session(cleanup, backend), task)
    s, batches = Session(cleanup, backend), task.batches()
    now = [np.empty_like(part) for part in next(task.batches())]
    x, targets = inputs = [
        s.op("input_nd", I32 if part.dtype == np.int32 else F32, *lengths(*part.shape))
        for part in now
    ]
    loss = s.op("cross_entropy", logits(s, task, x), targets, c_int64(-100), MEAN)
    s.check(s.lib.tnn_set_output(loss))

    weights = (c_void_p * len(s.weights))(*s.weights), c_size_t(len(s.weights))
    settings = map(c_double, (LR, *BETAS, EPS, WEIGHT_DECAY))
    optimizer = handle(s.lib, "tnn_optimizer_new_adamw", s.handle, *weights, *settings)
    cleanup.callback(s.lib.tnn_optimizer_free, optimizer)
    update = handle(s.lib, "tnn_optimizer_minimize", optimizer, loss)
    replay = s.replay(loss, (), *map(s.writer, inputs, now), root=update)

    def step() -> float:
        now[0][:], now[1][:] = next(batches)
        return float(replay())

    return step
