"""A training step in PyTorch: eager or compiled, with its fused AdamW."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from contenders import THREADS
from model_pytorch import Linear, Transformer, parameter
from training_tasks import BETAS, EPS, LR, WEIGHT_DECAY, Block, Learner, Task, Text

Update = Callable[[], torch.Tensor]


def network(task: Learner) -> nn.Module:
    if isinstance(task, Text):
        return Transformer(task.model())
    *convolutions, head = task.layers()
    modules: list[nn.Module] = []
    for layer in convolutions:
        filters, channels, *_ = layer.weight.shape
        convolution = nn.Conv2d(channels, filters, 3, padding=1)
        convolution.weight, convolution.bias = map(parameter, layer)
        modules += convolution, nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return nn.Sequential(*modules, nn.Flatten(), Linear(head, task.batch))


def two_passes(task: Block) -> Callable[[], float]:
    problem = task.problem()
    h, w1, w2 = wanted = [parameter(x).requires_grad_() for x in (problem.h, *problem.weights[0])]

    def step() -> float:
        out = functional.linear(functional.gelu(functional.linear(h, w1), approximate="tanh"), w2)
        d_h, *_ = torch.autograd.grad(out, wanted, torch.from_numpy(problem.h))
        return d_h[-1].abs().sum().item()

    return step


def trainer(
    task: Task,
    _: ExitStack,
    device: str = "cpu",
    capture: Callable[[Update], Update] | None = None,
    compiled: bool = False,
) -> Callable[[], float]:
    torch.set_num_threads(THREADS)
    if isinstance(task, Block):
        return two_passes(task)
    model, batches = network(task).to(device).train().requires_grad_(), task.batches()
    settings = LR, BETAS, EPS, WEIGHT_DECAY
    optimizer = torch.optim.AdamW(
        model.parameters(), *settings, fused=True, capturable=bool(capture)
    )
    x, targets = inputs = [torch.tensor(part, device=device) for part in next(task.batches())]

    def forward() -> torch.Tensor:
        return functional.cross_entropy(model(x).flatten(0, -2), targets.flatten().long())

    options: dict[str, Any] = {"cpp_wrapper": True, "compile_threads": 1}
    loss_of = torch.compile(forward, dynamic=False, options=options) if compiled else forward

    def learn() -> torch.Tensor:
        loss = loss_of()
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.detach()

    update = capture(learn) if capture else learn

    def step() -> float:
        for own, part in zip(inputs, next(batches), strict=True):
            own.copy_(torch.from_numpy(part))
        return update().item()

    return step
