"""Train a small MobileNetV3-style network on Fashion-MNIST, which plain int8 ruins, for the tests.

In the published MobileNetV3-Small, the channels that a depthwise layer reads differ in range by orders
of magnitude, and hardswish lets no rescaling even them out. Minutes of training do not get there, so
this is arranged: the batch norms before the depthwise layers start with gains spread a thousandfold.
All weights are then trained, and nothing is changed afterwards.

Needs what train_demo.py needs.
"""

import argparse
from pathlib import Path

import torch
from torch import nn

from bench.archives import export_any_batch, save_archive
from train_demo import CLASSES, TEST_SAMPLES, accuracy, conv_norm, read_split, train

# Expanded channels, output channels and stride of each inverted residual block.
BLOCKS = [(48, 24, 2), (72, 24, 1), (96, 40, 2)]
STEM_CHANNELS = 16
HEAD_CHANNELS = 128
# The powers of ten between which the gains start.
GAIN_DECADES = (-1.0, 2.0)


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(channels, channels // 4, 1)
        self.expand = nn.Conv2d(channels // 4, channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        squeezed = self.reduce(x.mean((2, 3), keepdim=True)).relu()
        return x * nn.functional.hardsigmoid(self.expand(squeezed))


class Block(nn.Module):
    def __init__(self, inputs: int, wide: int, outputs: int, stride: int) -> None:
        super().__init__()
        norm = nn.BatchNorm2d(wide)
        norm.weight.data = torch.logspace(*GAIN_DECADES, wide)
        self.expand = nn.Sequential(nn.Conv2d(inputs, wide, 1, bias=False), norm, nn.Hardswish())
        self.depthwise = nn.Sequential(*conv_norm(wide, wide, 3, stride, wide), nn.Hardswish())
        self.gate = SqueezeExcite(wide)
        self.project = nn.Sequential(*conv_norm(wide, outputs, 1))
        self.has_shortcut = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.project(self.gate(self.depthwise(self.expand(x))))
        return x + y if self.has_shortcut else y


class HardswishNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(*conv_norm(1, STEM_CHANNELS, 3, 2), nn.Hardswish())
        self.blocks = nn.Sequential()
        channels = STEM_CHANNELS
        for wide, outputs, stride in BLOCKS:
            self.blocks.append(Block(channels, wide, outputs, stride))
            channels = outputs
        self.head = nn.Sequential(*conv_norm(channels, HEAD_CHANNELS, 1), nn.Hardswish())
        self.classifier = nn.Linear(HEAD_CHANNELS, CLASSES)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.classifier(self.head(self.blocks(self.stem(image))).mean((2, 3)))
        return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, default=Path(__file__).parent.parent / "testdata/trained/hardswish.pt2")
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = HardswishNet()
    train(model, *read_split(args.data, "train"), args.epochs)

    images, labels = (part[:TEST_SAMPLES] for part in read_split(args.data, "t10k"))
    args.output.parent.mkdir(parents=True, exist_ok=True)
    save_archive(export_any_batch(model, images[:2]), args.output)
    print(f"{sum(p.numel() for p in model.parameters())} parameters")
    print(f"top-1 on the demo's test sample: {accuracy(model, images, labels):.2%}")


if __name__ == "__main__":
    main()
