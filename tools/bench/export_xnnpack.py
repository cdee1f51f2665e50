"""Quantize a model that bench.export has written for XNNPACK. ExecuTorch pins its torch, so this runs apart."""

import argparse
from pathlib import Path

import numpy as np
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from bench import networks
from bench.cache import cached
from bench.models import MODELS


def program(model: torch.nn.Module, calib: np.ndarray) -> bytes:
    example = (torch.from_numpy(calib[:1].copy()),)
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
    observed = prepare_pt2e(torch.export.export(model, example).module(), quantizer)
    with torch.no_grad():
        for image in calib:
            observed(torch.from_numpy(image[None]))
    quantized = torch.export.export(convert_pt2e(observed), example)
    return bytes(to_edge_transform_and_lower(quantized, partitioner=[XnnpackPartitioner()]).to_executorch().buffer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=list(MODELS))
    parser.add_argument("--calib", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()

    calib = np.load(args.calib)
    cached(args.output, lambda path: path.write_bytes(program(networks.build(MODELS[args.model], calib), calib)))


if __name__ == "__main__":
    main()
