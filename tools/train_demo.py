"""Train the bundled model on Fashion-MNIST and write it to demo/ with a sample of the data.

Needs torch and the data set's four idx files (on Debian: `apt install dataset-fashion-mnist`).
"""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from bench.archives import export_any_batch, save_archive

# Expansion, output channels and stride of each inverted residual block.
BLOCKS = [(2, 24, 1), (3, 40, 2), (3, 40, 1), (4, 80, 2), (4, 80, 1), (4, 80, 1)]
STEM_CHANNELS = 24
HEAD_CHANNELS = 384
CLASSES = 10
BATCH = 64
CALIBRATION_SAMPLES = 256
TEST_SAMPLES = 2000


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, expansion: int, outputs: int, stride: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.expand = nn.Sequential(*conv_norm(inputs, wide, 1), nn.ReLU6(inplace=True))
        self.depthwise = nn.Sequential(*conv_norm(wide, wide, 3, stride, wide), nn.ReLU6(inplace=True))
        self.project = nn.Sequential(*conv_norm(wide, outputs, 1))
        self.has_shortcut = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.project(self.depthwise(self.expand(x)))
        return x + y if self.has_shortcut else y


class FashionNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(*conv_norm(1, STEM_CHANNELS, 3, 2), nn.ReLU6(inplace=True))
        self.blocks = nn.Sequential()
        channels = STEM_CHANNELS
        for expansion, outputs, stride in BLOCKS:
            self.blocks.append(InvertedResidual(channels, expansion, outputs, stride))
            channels = outputs
        self.head = nn.Sequential(*conv_norm(channels, HEAD_CHANNELS, 1), nn.ReLU6(inplace=True))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(HEAD_CHANNELS, CLASSES)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.pool(self.head(self.blocks(self.stem(image))))
        return self.classifier(features.flatten(1))


def read_split(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Images scaled to 0..1, and their labels."""
    pixels = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 1, 28, 28).astype(np.float32) / 255
    return torch.from_numpy(images), torch.from_numpy(np.frombuffer(labels, np.uint8, offset=8).astype(np.int64))


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor, epochs: int) -> None:
    steps = len(images) // BATCH
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=epochs * steps, pct_start=0.15)
    model.to(memory_format=torch.channels_last).train()
    for epoch in range(epochs):
        total = 0.0
        for batch in torch.randperm(len(images))[: steps * BATCH].view(steps, BATCH):
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch], label_smoothing=0.05)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / steps:.3f}, {time.process_time():.0f} CPU seconds", flush=True)
    model.to(memory_format=torch.contiguous_format).eval()


@torch.no_grad()
def accuracy(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    guesses = torch.cat([model(batch).argmax(1) for batch in images.split(100)])
    return float((guesses == labels).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, default=Path(__file__).parent.parent / "demo")
    parser.add_argument("--epochs", type=int, default=4)
    args = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    train_images, train_labels = read_split(args.data, "train")
    test_images, test_labels = read_split(args.data, "t10k")
    model = FashionNet()
    train(model, train_images, train_labels, args.epochs)

    sample_images, sample_labels = test_images[:TEST_SAMPLES], test_labels[:TEST_SAMPLES]
    args.output.mkdir(parents=True, exist_ok=True)
    save_archive(export_any_batch(model, test_images[:2]), args.output / "fashion.pt2")
    np.savez_compressed(args.output / "calib.npz", image=train_images[:CALIBRATION_SAMPLES].numpy())
    np.savez_compressed(args.output / "test.npz", image=sample_images.numpy(), labels=sample_labels.numpy())
    print(f"{sum(p.numel() for p in model.parameters())} parameters")
    print(f"top-1 on the whole test set: {accuracy(model, test_images, test_labels):.2%}")
    print(f"top-1 on the bundled sample: {accuracy(model, sample_images, sample_labels):.2%}")


if __name__ == "__main__":
    main()
