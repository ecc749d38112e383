from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from ethio_lightning.config import ModelConfig
from ethio_lightning.model import acoustic, conformer, gpu
from ethio_lightning.model.attention import attend
from ethio_lightning.model.build import build_model
from ethio_lightning.model.packed import Packed


def _cases(lengths, valid, dtype, size):
    def random(*shape):
        return torch.randn(shape, dtype=dtype, requires_grad=True)

    *projections, positions = *(random(sum(lengths), 2 * size) for _ in range(3)), random(73, size)
    yield [*projections, positions], lambda: attend(projections, lengths, valid, 2, 0.0, positions, 64)
    yield [*projections, positions], lambda: attend(projections, lengths, valid, 2, 0.0, positions[:14], 3)
    yield projections, lambda: attend(projections, lengths, valid, 2)
    conv = torch.nn.Conv1d(2 * size, 2 * size, 31, groups=2 * size, bias=False, dtype=dtype)
    yield [projections[0], conv.weight], lambda: conformer._depthwise(Packed(projections[0], lengths, valid), conv)
    model, logits = build_model(ModelConfig("random-tiny"), 0, [], []), random(sum(lengths), 420).float()
    targets = [[7, 7, 3, 9, 3, 3][: frames // 4] * (1 + frames // 100) for frames in valid]
    yield [logits], lambda: model.losses(Packed(logits, lengths, valid), targets)


def _run(inputs, compute, kernels):
    with patch.object(gpu, "has_kernels", lambda _: kernels), patch.object(acoustic, "has_kernels", lambda _: kernels):
        output = compute()
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return output, *torch.autograd.grad(output, inputs, direction.to(output.dtype))


def agree_with_torch():
    """Clips with tiles on both sides of the band, ends on and off a tile's edge, and masked frames."""
    torch.manual_seed(0)
    for lengths, valid, size in [((290, 1, 65), (289, 1, 64), 16), ((128, 23), (128, 22), 48)]:
        for inputs, compute in _cases(lengths, valid, torch.float32, size):
            torch.testing.assert_close(_run(inputs, compute, True), _run(inputs, compute, False), rtol=1e-4, atol=1e-4)


def build_for_cards(capability=86, shared_memory=99 * 1024):
    """By default for the cards with the least shared memory."""
    built = []

    def build(kernel, *arguments, grid, warmup, **options):
        signature, constants = {}, {}
        for parameter, value in zip(kernel.params, arguments, strict=True):
            if parameter.is_constexpr:
                signature[parameter.name], constants[parameter.name] = "constexpr", value
            else:
                signature[parameter.name] = triton.runtime.jit.mangle_type(value)
        aligned = {
            (place,): [["tt.divisibility", 16]] for place, value in enumerate(arguments) if torch.is_tensor(value)
        }
        source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
        built.append(triton.compile(source, GPUTarget("cuda", capability, 32), options))

    with patch.object(triton.JITFunction, "run", build):
        for inputs, compute in _cases((40,), (39,), torch.bfloat16, 64):
            _run(inputs, compute, True)
    assert len(built) == 13
    assert max(kernel.metadata.shared for kernel in built) <= shared_memory
    return built
