"""Times a transformer block's forward and backward pass on a GPU, with anygemm's linear layers and with PyTorch's, on
sequences whose length changes in every step. It also times what a small product costs the host."""

import copy
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import anygemm.torch
import torch
from torch import Tensor, nn

WIDTH, HEADS, HIDDEN = 4096, 32, 14336
STEPS, CALLS = 40, 2000


class Block(nn.Module):  # type: ignore[misc, unused-ignore]
    """A layer of the size of Llama 3 8B's."""

    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(2))
        self.project, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
        self.widen, self.narrow = nn.Linear(WIDTH, 2 * HIDDEN, bias=False), nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        # cuDNN's attention plans anew for each length, which would hide everything else.
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.FLASH_ATTENTION):
            attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        gate, up = self.widen(self.norms[1](x)).chunk(2, -1)
        return x + self.narrow(nn.functional.silu(gate) * up)


def step(block: Block, length: int) -> Tensor:
    torch.manual_seed(length)
    x = torch.randn(2, length, WIDTH, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    block.zero_grad()
    block(x).square().sum().backward()
    assert x.grad is not None
    return x.grad.float()


def milliseconds(block: Block, lengths: list[int]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for length in lengths:
        step(block, length)
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start)


def host_microseconds(multiply: Callable[[Tensor, Tensor], Any], a: Tensor, b: Tensor) -> float:
    times = []
    for _ in range(7):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            multiply(a, b)
        times.append(1e6 * (time.perf_counter() - start) / CALLS)
    return statistics.median(times)


def main() -> None:
    theirs = Block().to("cuda", torch.bfloat16)
    ours = anygemm.torch.patch(copy.deepcopy(theirs))
    # All but the products is warmed, and so is the allocator, so that neither counts against the first to run.
    idle = copy.deepcopy(theirs)
    step(idle, 2048)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name in ("first", "second", "third"):
        lengths = [random.randint(16, 2048) for _ in range(STEPS)]
        times = milliseconds(ours, lengths), milliseconds(theirs, lengths)
        print(f"the {name} {STEPS} steps: anygemm {times[0]:.0f} ms, PyTorch {times[1]:.0f} ms")
    found, expected = step(ours, 333), step(theirs, 333)
    print(f"the input's gradients differ by {(found - expected).norm() / expected.norm():.1e} of their norm")

    for dtype in (torch.bfloat16, torch.float32):
        a, b = (torch.ones(64, 64, device="cuda", dtype=dtype) for _ in range(2))
        costs = [host_microseconds(multiply, a, b) for multiply in (anygemm.matmul, anygemm.torch.matmul, torch.matmul)]
        print(
            "{}: anygemm.matmul {:.1f} µs, anygemm.torch.matmul {:.1f} µs, torch.matmul {:.1f} µs".format(dtype, *costs)
        )


if __name__ == "__main__":
    random.seed(0)
    main()
