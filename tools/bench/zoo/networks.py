"""Networks that no library of ours supplies, and wrappers that give a library's model plain tensors."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class SentenceEmbedding(nn.Module):
    """An encoder with the mean pooling and normalization of sentence-transformers."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).to(tokens.dtype)
        return functional.normalize((tokens * mask).sum(1) / mask.sum(1).clamp(min=1e-9), dim=1)


class TextLogits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


class ImageLogits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(pixel_values=x).logits


def double_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()),
        *(nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()),
    )


class UNet(nn.Module):
    """Goes up in three ways: nearest and bilinear resizing, and a transposed convolution padded to fit."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([double_conv(3, 16), double_conv(16, 32), double_conv(32, 64), double_conv(64, 64)])
        self.transposed = nn.ConvTranspose2d(32, 16, 2, stride=2)
        self.up = nn.ModuleList([double_conv(128, 32), double_conv(64, 32), double_conv(32, 16)])
        self.head = nn.Conv2d(16, 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        full = self.down[0](x)
        half = self.down[1](functional.max_pool2d(full, 2))
        quarter = self.down[2](functional.max_pool2d(half, 2, ceil_mode=True))
        y = self.down[3](functional.max_pool2d(quarter, 2, ceil_mode=True))
        y = self.up[0](torch.cat([quarter, functional.interpolate(y, quarter.shape[2:])], 1))
        y = self.up[1](torch.cat([half, functional.interpolate(y, half.shape[2:], mode="bilinear")], 1))
        y = self.transposed(y)
        y = functional.pad(y, [0, full.shape[3] - y.shape[3], 0, full.shape[2] - y.shape[2]])
        return self.head(self.up[2](torch.cat([full, y], 1)))


class FaceBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.BatchNorm2d(inputs), nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False)),
            *(nn.BatchNorm2d(outputs), nn.PReLU(outputs)),
            *(nn.Conv2d(outputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)),
        )
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class ArcFace(nn.Module):
    """iResNet-18, for faces of 112 by 112 pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.BatchNorm2d(64), nn.PReLU(64))
        self.blocks = nn.Sequential()
        for inputs, outputs in [(64, 64), (64, 128), (128, 256), (256, 512)]:
            self.blocks.extend([FaceBlock(inputs, outputs, 2), FaceBlock(outputs, outputs, 1)])
        self.head = nn.Sequential(nn.BatchNorm2d(512), nn.Flatten(), nn.Linear(512 * 7 * 7, 512), nn.BatchNorm1d(512))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(x)))


class Audio(nn.Module):
    """A classifier of raw waveforms, with strided, dilated and depthwise 1-D convolutions."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv1d(1, 32, 80, stride=16), nn.BatchNorm1d(32), nn.ReLU(), nn.MaxPool1d(4)),
            *(nn.Conv1d(32, 64, 3, padding=2, dilation=2), nn.BatchNorm1d(64), nn.LeakyReLU(0.1)),
            *(nn.Conv1d(64, 64, 9, padding=4, groups=64), nn.Conv1d(64, 128, 1), nn.BatchNorm1d(128), nn.GELU()),
            *(nn.AvgPool1d(2), nn.Conv1d(128, 128, 3), nn.BatchNorm1d(128), nn.ReLU(), nn.AdaptiveAvgPool1d(1)),
        )
        self.head = nn.Linear(128, 35)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x).flatten(1))


class Small(nn.Module):
    """Enough for PT2E's dynamic quantizer, which takes convolutions and linear layers."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(3), nn.Flatten())
        self.head = nn.Sequential(nn.Linear(72, 32), nn.ReLU(), nn.Linear(32, 10))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
