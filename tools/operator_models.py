"""Tiny models for the operators of transformers, decoders, masks and dynamic quantization."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Results = dict[str, Tensor]


class Encoder(nn.Module):
    """A text encoder with a padding mask, mean pooling and normalization."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(11, 8)
        self.places = nn.Embedding(16, 8)
        self.norm = nn.LayerNorm(8)
        self.qkv = nn.Linear(8, 24)
        self.out = nn.Linear(8, 8)
        self.mlp = nn.Sequential(nn.Linear(8, 12), nn.GELU(), nn.Linear(12, 8))
        self.gamma = nn.Parameter(torch.randn(8))
        self.block = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)

    def forward(self, ids: Tensor, mask: Tensor) -> Results:
        batch, length = ids.shape
        x = self.norm(self.words(ids) + self.places(torch.arange(length)))
        q, k, v = self.qkv(x).view(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        visible = mask.bool()[torch.arange(batch)[:, None, None, None], torch.arange(length)[None, None, None]]
        heads = F.scaled_dot_product_attention(q, k, v, visible.expand(-1, -1, length, -1))
        x = x + self.out(heads.transpose(1, 2).reshape(batch, length, 8))
        x = self.block(x + self.gamma * self.mlp(x), src_key_padding_mask=mask == 0)
        weights = mask.unsqueeze(-1).expand(x.size()).float()
        pooled = (x * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        return {"first": x[:, 0], "embedding": F.normalize(pooled, dim=1)}


class Attention(nn.Module):
    def forward(self, x: Tensor) -> Results:
        attend = F.scaled_dot_product_attention
        keys, scores = x[:, :, :3], x @ x.mT
        one_row_hidden = (torch.arange(5) != 2)[:, None] & (scores > -0.5)
        return {
            "plain": attend(x, keys, keys),
            "causal": attend(x, keys, keys, is_causal=True, scale=0.3),
            "hidden_row": attend(x, x, x, one_row_hidden),
            "added": attend(x, x, x, scores.masked_fill(~one_row_hidden, -torch.inf)),
            "grouped": attend(x, x[:, :2], x[:, 2:], enable_gqa=True),
            "einsum": torch.einsum("bhqd,bhkd->bqhk", x, keys),
            "einsum_summed": torch.einsum("...qd,kd->...k", x, x[0, 0]),
            "baddbmm": torch.baddbmm(scores[0], x[0], x[1].mT, beta=0.5, alpha=2),
        }


class Decoder(nn.Module):
    """Runs at another image size than it was exported with."""

    def __init__(self) -> None:
        super().__init__()
        self.transposed = nn.ModuleDict(
            {
                "doubled": nn.Sequential(nn.ConvTranspose2d(4, 3, 2, 2), nn.BatchNorm2d(3), nn.ReLU()),
                "overlapping": nn.Sequential(nn.ConvTranspose2d(4, 3, 4, 2, 1, bias=False), nn.BatchNorm2d(3)),
                "uneven": nn.ConvTranspose2d(4, 2, 3, (2, 3), (1, 0), (1, 2)),
                "grouped": nn.ConvTranspose2d(4, 6, (3, 2), 2, 2, groups=2, dilation=(2, 3)),
                "sparse": nn.ConvTranspose2d(4, 2, 1, 3),
                "unstrided": nn.ConvTranspose2d(4, 2, 3, padding=3),
            }
        )
        self.line = nn.ConvTranspose1d(4, 2, 5, 3, 1)
        self.mirrored = nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect")
        self.prelu = nn.PReLU(4)
        self.group = nn.GroupNorm(2, 4)
        self.instance = nn.InstanceNorm2d(4, affine=True)
        for parameter in (self.prelu.weight, *self.group.parameters(), *self.instance.parameters()):
            nn.init.normal_(parameter)

    def forward(self, x: Tensor) -> Results:
        return {name: layer(x) for name, layer in self.transposed.items()} | {
            "line": self.line(x[:, :, 0]),
            "mirrored": self.mirrored(x),
            "prelu": self.prelu(x),
            "group": self.group(x),
            "instance": self.instance(x),
            "nearest": F.interpolate(x, scale_factor=2),
            "bilinear": F.interpolate(x, scale_factor=2, mode="bilinear"),
            "corners": F.interpolate(x[:, :, ::2], x.shape[2:], mode="bilinear", align_corners=True),
            "replicate": F.pad(x, (2, 0, 1, 3), mode="replicate"),
            "circular": F.pad(x, (1, 2, 2, 0), mode="circular"),
            "to_even": F.pad(x, (0, x.shape[3] % 2), value=1.5),
            "shuffled": F.pixel_shuffle(x, 2),
            "ceil": F.avg_pool2d(x, 2, ceil_mode=True),
            "largest": F.adaptive_max_pool2d(x, 1),
        }


class Resampling(nn.Module):
    def forward(self, x: Tensor) -> Results:
        return {
            "nearest": F.interpolate(x, (7, 4)),
            "nearest_factor": F.interpolate(x, scale_factor=1.7),
            "exact": F.interpolate(x, (7, 9), mode="nearest-exact"),
            "bilinear": F.interpolate(x, (3, 11), mode="bilinear"),
            "bilinear_factor": F.interpolate(x, scale_factor=(1.7, 0.6), mode="bilinear"),
            "corners": F.interpolate(x, scale_factor=1.7, mode="bilinear", align_corners=True),
            "line": F.interpolate(x[0], 10, mode="linear"),
            "nearest_line": F.interpolate(x[0], scale_factor=3),
            "unshuffled": F.pixel_unshuffle(x, 2),
        }


class Masks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.planes = nn.LayerNorm((3, 4))
        self.rms = nn.RMSNorm(4)
        for parameter in self.parameters():
            nn.init.normal_(parameter)

    def forward(self, x: Tensor, ids: Tensor) -> Results:
        used = ids.ne(1).int()
        return {
            "positions": (torch.cumsum(used, 1).type_as(used) * used).long() + 1,
            "integers": torch.stack([-ids // 2, -ids % 3, (ids - 2).abs(), ids.clamp(1, 2), ids**2]),
            "truncated": torch.div(-ids, 2, rounding_mode="trunc"),
            "ratio": ids / 2,
            "logic": torch.stack([(x > 0) & (x <= 1), (x < 0) | ~(x >= 1), (x > 0) ^ (x > 1), x.isnan()]),
            "mixed": ids > 1.5,
            "any": (x > 1).any(1) != (x > -1).all(1),
            "where": torch.where(x > 0, x, 2.0) + x.masked_fill(x < 0, 3),
            "limits": torch.minimum(x, x[0]) + torch.maximum(x, x[1]) + x.clamp(x[0], x[1]),
            "triangles": x.triu(1) + 2 * x.tril(-1),
            "gather": x[:, 0].gather(1, ids),
            "index": x[:, ids % 3],
            "index_two": x[:, ids % 3, ids - 4],
            "index_apart": x[ids % 2, :, ids],
            "index_select": x.index_select(2, ids[0]),
            "reordered": x.flip(0, 2) + x.roll(1, 2),
            "repeated": x.repeat(2, 1, 1, 2) + x.repeat_interleave(2, -1),
            "range": torch.arange(1, 9, 2) * torch.arange(0.5, 2.5, 0.5),
            "sums": x.sum((0, 2)) + x.amax((0, 2)) + x.amin((0, 2)) + x.max() + x.prod(0).sum(),
            "extremes": x.max(1).values + x.min(1).indices + x.argmax(1),
            "spread": x.var(1, keepdim=True) + x.std(2, correction=0, keepdim=True),
            "norms": x.norm(dim=1) + x.norm(1, 1) + F.cosine_similarity(x, x.flip(0)),
            "normalized": self.planes(x) + self.rms(x) + F.layer_norm(x, (4,)),
            "functions": torch.stack([x.erf(), x.abs().log(), x.sin(), x.cos(), x.abs() ** 1.3, 2**x]),
            "whole": torch.stack([x.floor(), x.ceil(), x.round(), x.trunc(), x.sign()]),
            "activations": torch.stack([F.elu(x, 0.7), F.selu(x), F.softplus(x, 2), F.mish(x)]),
            "glu": F.glu(x),
        }


class Upsampler(nn.Module):
    """Its output channels differ a hundredfold, so that a scale on the wrong one shows."""

    def __init__(self) -> None:
        super().__init__()
        weight = torch.randint(-127, 128, (3, 3, 3, 3), dtype=torch.int8)
        self.weight = nn.Buffer(weight)
        self.scales = nn.Buffer(torch.tensor([2.0**-12, 2.0**-8, 2.0**-5]))
        self.zeros = nn.Buffer(torch.zeros(3, dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        ops, grid = torch.ops.quantized_decomposed, (2.0**-5, 3, -128, 127, torch.int8)
        x = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *grid), *grid)
        weight = ops.dequantize_per_channel(self.weight, self.scales, self.zeros, 1, -127, 127, torch.int8)
        return F.conv_transpose2d(x, weight, stride=2, padding=1, output_padding=1)


class DynamicForms(nn.Module):
    """Each way in which PyTorch chooses a grid at run time, before one quantized linear layer."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.randint(-127, 128, (5, 8), dtype=torch.int8))

    def forward(self, x: Tensor) -> Results:
        ops, codes = torch.ops.quantized_decomposed, (-128, 127, torch.int8)
        rounded = {}
        for name, choose in (("affine", ops.choose_qparams), ("symmetric", ops.choose_qparams_symmetric)):
            grid = (*choose.tensor(x, -128, 127, 2.0**-12, torch.int8), *codes)
            rounded[name] = ops.dequantize_per_tensor.tensor(ops.quantize_per_tensor.tensor(x, *grid), *grid)
        for name, choose in (
            ("token", ops.choose_qparams_per_token),
            ("token_asymmetric", ops.choose_qparams_per_token_asymmetric),
        ):
            grid = (*choose(x, torch.int8), *codes)
            rounded[name] = ops.dequantize_per_token(ops.quantize_per_token(x, *grid), *grid, torch.float32)
        weight = ops.dequantize_per_tensor(self.weight, 0.01, 0, *codes)
        return {name: F.linear(value, weight) for name, value in rounded.items()}


class Branching(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return result
