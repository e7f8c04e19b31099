"""CPU matrix kernels on which a few more rows are nearly free. Each maps float32 to float32."""

import sys
from collections.abc import Callable
from functools import cache, cached_property

import torch
from torch import Tensor, nn

type LinearKernel = Callable[[Tensor, Tensor | None], nn.Module]

_FLOAT16_STEP = 2.0**-24  # the spacing of the smallest float16 values
_TYPICAL_ROWS = 16  # oneDNN lays weights out for this many
_DIGIT = 63  # seven bits with the sign; without VNNI, sums of wider products saturate
_INT4_GROUP = 32  # inputs that share a scale and an offset
_INT4_FITS = 2  # rounds of choosing levels and fitting to them; more gain nothing
_INT4_BLOCK = 16  # the kernel takes outputs in multiples of this


@cache
def has_float16_kernel() -> bool:
    try:
        packed = torch.ops.quantized.linear_prepack_fp16(torch.ones(1, 1), None)
        torch.ops.quantized.linear_dynamic_fp16(torch.ones(1, 1), packed)
    except AttributeError, RuntimeError:
        return False
    return True


@cache
def has_int8_kernel() -> bool:
    try:
        Int8Linear(torch.ones(1, 1), None)(torch.ones(1, 1))
    except AttributeError, RuntimeError:
        return False
    return True


def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_int4_kernel() -> bool:
    """Elsewhere, and in Windows builds, torch falls back on a loop that is slower than 16-bit weights."""
    return sys.platform != "win32" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def create_int4_linear(weight: Tensor, bias: Tensor | None) -> nn.Module:
    fits = weight.shape[0] % _INT4_BLOCK == weight.shape[1] % _INT4_GROUP == 0
    return Int4Linear(weight, bias) if fits else create_float32_linear(weight, bias)


def create_float32_linear(weight: Tensor, bias: Tensor | None) -> nn.Module:
    """A float32 layer: packed as float16 if that loses nothing, as with 16-bit checkpoints."""
    bias = None if bias is None else bias.float()
    if has_float16_kernel() and _fits_float16(weight):
        return Float16Linear(weight.float(), bias)
    return create_plain_linear(weight.float(), bias)


def get_head_kernel(kernel: LinearKernel) -> LinearKernel:
    """Logits rounded to bfloat16 would often tie, and a contrast doubles their error."""
    return create_float32_linear if kernel is Bfloat16Linear else kernel


def create_plain_linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer


class _Repacked(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.bias = None if bias is None else bias.detach().float()

    @cached_property
    def weight(self) -> Tensor:
        """For the few architectures that read a layer's weight directly."""
        return (self.forward(torch.eye(self.in_features)) - self.forward(torch.zeros(1, self.in_features))).T


class Float16Linear(_Repacked):
    """FBGEMM's float16 weights, with float32 arithmetic."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias)
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
        self._multiply = torch.ops.quantized.linear_dynamic_fp16.default

    def forward(self, inputs: Tensor) -> Tensor:
        # Looking for `__torch_function__` on the packed object takes longer than a small product.
        with torch._C.DisableTorchFunction():
            return self._multiply(inputs, self._packed)


class Bfloat16Linear(_Repacked):
    """oneDNN's bfloat16 products, summed in float32. Also takes and gives bfloat16."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias)
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), _TYPICAL_ROWS)
        self._multiply = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self._multiply(inputs.bfloat16(), self._packed, None, "none", [], "").to(inputs.dtype)
        return outputs if self.bias is None else outputs.add_(self.bias)


class Int8Linear(_Repacked):
    """8-bit weights with a scale for each output.

    Inputs have outliers that 8 bits cannot span, so each row goes in as two: a coarse one and its remainder.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias)
        self._scales = _get_max_magnitude(weight)[:, 0] / 127
        rounded = (weight / self._scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, [_TYPICAL_ROWS, self.in_features])
        self._zeros = torch.zeros(self.out_features, dtype=torch.long)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, self.in_features)
        unit = _get_max_magnitude(rows) / _DIGIT
        scaled = rows / unit
        coarse = scaled.round()
        digits = torch.cat([coarse, scaled.sub_(coarse).mul_(2 * _DIGIT).round_()]).add_(_DIGIT)
        whole, remainder = torch.ops.onednn.qlinear_pointwise.default(
            digits.to(torch.uint8), 1.0, _DIGIT, self._packed, self._scales, self._zeros,
            None, 1.0, 0, torch.float32, "none", [], "",
        ).chunk(2)  # fmt: skip
        outputs = whole.add_(remainder, alpha=0.5 / _DIGIT).mul_(unit).view(*inputs.shape[:-1], -1)
        return outputs if self.bias is None else outputs.add_(self.bias)


class Int4Linear(_Repacked):
    """4-bit weights: too imprecise for answers, but sufficient for drafts."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias)
        levels, grids = zip(
            *map(_quantize_int4, weight.split(2048)), strict=True
        )  # a piece stays in the cache
        self._packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(torch.cat(levels).int(), 1)
        self._grid = torch.cat(grids).transpose(0, 1).contiguous()

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dim() != 2:
            return self.forward(inputs.flatten(0, -2)).unflatten(0, inputs.shape[:-1])
        rows = inputs.bfloat16().contiguous()
        outputs = torch._weight_int4pack_mm_for_cpu(rows, self._packed, _INT4_GROUP, self._grid).float()
        return outputs if self.bias is None else outputs.add_(self.bias)


def _quantize_int4(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Each weight's level, and for each group the step and the value of level 8, fitted by least squares."""
    groups = weight.float().unflatten(1, (-1, _INT4_GROUP))
    low, average = groups.amin(2, keepdim=True), groups.mean(2, keepdim=True)
    step = (groups.amax(2, keepdim=True) - low) / 15
    for _ in range(_INT4_FITS):
        levels = (groups - low).div_(step.clamp(min=1e-20)).round_().clamp_(0, 15)
        mean = levels.mean(2, keepdim=True)
        centered = levels - mean
        spread = centered.square().sum(2, keepdim=True).clamp_(min=1e-20)
        step = centered.mul_(groups).sum(2, keepdim=True) / spread
        low = average - mean * step
    return levels.flatten(1).to(torch.uint8), torch.cat([step, low + 8 * step], 2).bfloat16()


def _get_max_magnitude(rows: Tensor) -> Tensor:
    return rows.abs().amax(1, keepdim=True).float().clamp_(min=1e-20)


def _fits_float16(weight: Tensor) -> bool:
    if weight.dtype == torch.float32:
        return bool((weight.half().float() - weight).abs().max() <= _FLOAT16_STEP)
    low, high = weight.aminmax()
    return max(-float(low), float(high)) <= torch.finfo(torch.float16).max
