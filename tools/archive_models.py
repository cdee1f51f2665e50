"""The tiny models behind the test archives. Most return a dictionary, so that a failure has a name."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Results = dict[str, Tensor]


def normalized(conv: nn.Conv2d, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), activation)


class Network(nn.Module):
    """A ResNet stem and block, an inverted residual, a second input and a second output."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = normalized(nn.Conv2d(3, 8, 3, 1, 1, bias=False), nn.ReLU(inplace=True))
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.block = normalized(nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=2), nn.Identity())
        self.inverted = nn.Sequential(
            normalized(nn.Conv2d(8, 16, 1, bias=False), nn.ReLU6(inplace=True)),
            normalized(nn.Conv2d(16, 16, 3, 1, 1, groups=16, bias=False), nn.ReLU6()),
            nn.Conv2d(16, 8, 1),
        )
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(10, 12), nn.ReLU(), nn.Linear(12, 10))

    def forward(self, image: Tensor, extra: Tensor) -> tuple[Tensor, Tensor]:
        x = self.pool(self.stem(image))
        y = self.block(x)
        y += x
        y = F.relu(y)
        y = y + self.inverted(y)
        features = F.adaptive_avg_pool2d(y, 1).view(y.size(0), -1)
        return self.head(torch.cat([features, extra], 1)), y


class Layers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.strided = nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), groups=2)
        self.same = nn.Conv2d(4, 3, (2, 4), padding="same", bias=False)
        self.valid = nn.Conv2d(4, 3, 3, padding="valid")
        self.line = nn.Conv1d(4, 3, 3, 2, 1)
        self.plain_norm = nn.BatchNorm2d(4, affine=False)
        self.line_norm = nn.BatchNorm1d(4, eps=1e-3)
        self.linear = nn.Linear(7, 5)
        self.unbiased = nn.Linear(7, 3, bias=False)
        self.matrix = nn.Parameter(torch.randn(7, 3))

    def forward(self, x: Tensor) -> Results:
        line, rows = x[:, :, 0], x[0, 0]
        return {
            "strided": self.strided(x),
            "same": self.same(x),
            "valid": self.valid(x),
            "unbatched": self.valid(x[1]),
            "conv1d": self.line(line),
            "plain_norm": self.plain_norm(x),
            "line_norm": self.line_norm(line),
            "vector_norm": self.line_norm(line[:, :, 0]),
            "linear_3d": self.linear(line),
            "linear_1d": self.linear(rows[0]),
            "unbiased": self.unbiased(rows),
            "matmul": line @ self.matrix,
            "bmm": torch.bmm(line, line.transpose(1, 2)),
            "vector_matrix": rows[0] @ self.matrix,
            "addmm": torch.addmm(self.matrix[0], rows, self.matrix, beta=0.5, alpha=2),
            "max_pool": F.max_pool2d(x, 2),
            "max_pool_ceil": F.max_pool2d(x, 3, 2, 1, (1, 2), ceil_mode=True),
            "max_pool1d": F.max_pool1d(line, 2, ceil_mode=True),
            "avg_pool": F.avg_pool2d(x, 3, 2, 1),
            "avg_pool_ceil": F.avg_pool2d(x, 2, ceil_mode=True),
            "avg_pool_inside": F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
            "avg_pool1d": F.avg_pool1d(line, 3, 2),
            "adaptive_avg": F.adaptive_avg_pool2d(x, (4, 3)),
            "adaptive_avg1d": F.adaptive_avg_pool1d(line, 2),
            "adaptive_max": F.adaptive_max_pool2d(x, (2, 1)),
            "mean": x.mean((3, -2), keepdim=True),
            "mean_of_all": x.abs().mean(),
        }


class Elementwise(nn.Module):
    def forward(self, x: Tensor, pixels: Tensor) -> Results:
        positive = x.abs() + 0.5
        return {
            "relu": F.relu(x),
            "relu6": F.relu6(x * 4),
            "hardtanh": F.hardtanh(x),
            "clamp": x.clamp(-0.5, 0.25),
            "clamp_min": x.clamp_min(0.1),
            "clip_open": x.clip(float("-inf"), 0.3),
            "sigmoid": x.sigmoid(),
            "tanh": x.tanh(),
            "silu": F.silu(x),
            "hardswish": F.hardswish(x * 3),
            "hardsigmoid": F.hardsigmoid(x * 3),
            "gelu": F.gelu(x),
            "gelu_tanh": F.gelu(x, approximate="tanh"),
            "leaky_relu": F.leaky_relu(x, 0.2),
            "leaky_relu_default": F.leaky_relu(x),
            "neg_exp": (-x).exp(),
            "sqrt": positive.sqrt(),
            "rsqrt": positive.rsqrt(),
            "powers": x**2 + x**3 + x.square() + 2 / positive,
            "softmax": x.softmax(1),
            "log_softmax": x.log_softmax(-1),
            "add_alpha": torch.add(x, positive[0], alpha=2),
            "sub": x - positive[:, :1],
            "rsub": 1 - x,
            "div": x / positive / 3,
            "promoted": pixels / 255,
            "cast": pixels.float() * torch.tensor([1.0, 2.0, 3.0]),
            "truncated": (x * 4).to(torch.int32),
        }


class Shapes(nn.Module):
    def forward(self, x: Tensor) -> Results:
        first, second = x.chunk(2, 2)
        small, large = x.split([1, 3], 1)
        return {
            "view": x.view(2, -1, 5),
            "reshape": x.transpose(1, 3).reshape(-1, 6),
            "flatten": x.flatten(1, 2),
            "unflatten": x.unflatten(1, (2, -1)),
            "squeeze": x[:1, :1].squeeze(),
            "squeeze_dim": x[:1, :1].squeeze(1).unsqueeze(-1),
            "permute": x.permute(0, 2, -1, 1).contiguous(),
            "movedim": x.movedim(1, -1),
            "t": x[0, 0].t() + x[0, 1].T + x[1, 1].mT,
            "slice": x[:, 1:-1, -9:99, ::2],
            "select": x[:, -1],
            "narrow": x.narrow(3, 1, 2),
            "chunk": torch.cat([second, first], -2),
            "split": large + small.expand_as(large) + x.split(3, 1)[1],
            "stack": torch.stack(x.unbind(1)[::-1], 2),
            "expand": x[:, :1].expand(2, -1, 3, -1, -1),
            "pad": F.pad(x, (1, 2, 0, -1), value=0.5),
            "filled": torch.ones_like(x) + torch.zeros(5) + x.new_full((3, 1), 2.5),
            "itself": x,
        }


class InPlace(nn.Module):
    """Writes that are seen, or must not be seen, through other names for the same memory."""

    def forward(self, x: Tensor) -> Results:
        base = x * 2
        earlier_view, copy = base.transpose(1, 2), base.clone()
        reshaped_copy = earlier_view.reshape(2, -1)
        base.view(2, -1).relu_()
        parts = x + 1
        parts[:, 1:3].mul_(3)
        parts[:, :1] = x[:, 3:]
        parts.permute(2, 0, 1)[1:2].sigmoid_()
        with torch.no_grad():
            frozen = (x * 3).tanh_()
        return {
            "base": base,
            "earlier_view": earlier_view,
            "copy": copy,
            "reshaped_copy": reshaped_copy,
            "parts": parts,
            "frozen": frozen,
        }


class InPlaceUndecomposed(nn.Module):
    """Writes that only the training IR keeps as they are."""

    def forward(self, x: Tensor) -> Results:
        rows, dropped = x + 1, x - 1
        rows[:, 0] = x[:, 3]
        rows[1, 2].zero_()
        F.dropout(dropped, 0.5, training=False).contiguous().clamp_(min=-1)
        return {"rows": rows, "dropped": dropped}


class Sizes(nn.Module):
    """Arithmetic on a dynamic batch, height and width."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 3, 2, 1)

    def forward(self, X: Tensor) -> Results:
        batch, _, height, width = X.shape
        y = self.conv(X)
        return {
            "merged": X.reshape(batch * 2, height * width),
            "open": y.view(batch, 4, -1).mean(2),
            "halved": X.reshape(batch, 2, height // 2, 2, width),
            "cropped": X[:, :, : height - 1, 1:],
            "filled": torch.zeros(batch, 3) + X.mean((1, 2, 3)).unsqueeze(1),
        }


class Storages(nn.Module):
    """Weights of every float type, and weights that share or stride through their storage."""

    def __init__(self) -> None:
        super().__init__()
        shared = torch.randn(6, 8)
        self.left = nn.Parameter(shared[1:5, :4])
        self.right = nn.Parameter(shared[2:, 4:].t())
        self.repeated = nn.Buffer(torch.randn(4).expand(4, 4))
        self.in_half = nn.Parameter(torch.randn(4, 4).half())
        self.in_bfloat = nn.Parameter(torch.randn(4, 4).bfloat16())
        self.in_double = nn.Parameter(torch.randn(4, 4).double())
        self.transient = nn.Buffer(torch.randn(4, 4), persistent=False)
        self.attribute = torch.randn(4, 4)
        self.unused = nn.Parameter(torch.randn(64))
        self.conv = nn.Conv2d(2, 3, 2)
        self.conv.weight.data = self.conv.weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Results:
        names = ["left", "right", "repeated", "in_half", "in_bfloat", "in_double", "transient", "attribute"]
        results = {name: x @ getattr(self, name).float() for name in names}
        results["channels_last"] = F.adaptive_avg_pool2d(self.conv(x), 1)
        return results


class QuantizeForms(nn.Module):
    """The forms of quantize and dequantize that the stock quantizers do not choose."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Buffer(torch.tensor([0.03]))
        self.zero = nn.Buffer(torch.tensor([7]))
        self.low = nn.Buffer(torch.tensor([0]))
        self.high = nn.Buffer(torch.tensor([63]))
        self.scales = nn.Buffer(torch.tensor([0.011, 0.023, 0.037, 0.041], dtype=torch.float64))
        self.zeros = nn.Buffer(torch.tensor([3, -2, 0, 9]))
        self.group_scales = nn.Buffer(torch.rand(4, 2) / 50 + 0.01)
        self.group_zeros = nn.Buffer(torch.arange(8).view(4, 2))
        self.token_scales = nn.Buffer(torch.rand(4, 1) / 50 + 0.01)
        self.token_zeros = nn.Buffer(torch.arange(4).view(4, 1))

    def forward(self, x: Tensor) -> Results:
        ops = torch.ops.quantized_decomposed
        quantize, dequantize = ops.quantize_per_tensor, ops.dequantize_per_tensor
        int8 = (-128, 127, torch.int8)
        tensor = (self.scale, self.zero, *int8)
        tensor2 = (self.scale, self.zero, self.low, self.high, torch.uint8)
        channel = (self.scales, self.zeros, 0, *int8)
        group = (self.group_scales, self.group_zeros, *int8, 4)
        token = (self.token_scales, self.token_zeros, *int8)
        codes = ops.quantize_per_channel(x, *channel)
        grouped = ops.quantize_per_channel_group(x, *group)
        return {
            "tensor": dequantize.tensor(quantize.tensor(x, *tensor), *tensor),
            "tensor2": dequantize.tensor2(quantize.tensor2(x, *tensor2), *tensor2),
            "codes": codes,
            "channel": ops.dequantize_per_channel(codes, *channel),
            "no_zero_points": ops.dequantize_per_channel(codes, self.scales, None, 0, *int8),
            "group": ops.dequantize_per_channel_group(grouped, *group, torch.float32),
            "token": ops.dequantize_per_token(ops.quantize_per_token(x, *token), *token, torch.float32),
        }


class Unsupported(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(2, 2, 1), nn.FractionalMaxPool2d(2, output_size=3))
        self.decoder = nn.Sequential(nn.LogSigmoid(), nn.ReLU(), nn.LogSigmoid())
        self.pool = nn.AvgPool2d(2, divisor_override=3)

    def forward(self, x: Tensor) -> Tensor:
        return torch.lgamma(self.pool(self.decoder(self.encoder(x))))


class Counter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total = nn.Buffer(torch.zeros(4))

    def forward(self, x: Tensor) -> Tensor:
        self.total.add_(x)
        return x + self.total


def small_classifier() -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
