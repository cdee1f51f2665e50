"""Time generation beside llama.cpp and ONNX Runtime, in interleaved rounds, and print the tables.

python -m bench.generation CALIBRATION.txt OTHER.txt FOLDER --llama-cpp llama.cpp/build/bin --recordings WAVS

Models are quantized and exported once, into FOLDER. Delete a file there to have it made anew.
"""

import argparse
import warnings
from pathlib import Path

from . import decoders, language
from .llama_cpp import LlamaCpp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("calibration", "other", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--llama-cpp", type=Path, help="the folder with llama-bench and llama-quantize, to race those")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the one for llama.cpp")
    parser.add_argument("--weights", type=int, nargs="+", choices=language.PEERS, default=list(language.PEERS))
    parser.add_argument("--recordings", type=Path, help="16-bit speech at 16 kHz, to race ONNX Runtime on three models")
    parser.add_argument("--rounds", type=int, default=2, help="0 only makes the files")
    args = parser.parse_args()
    if not (args.llama_cpp or args.recordings):
        parser.error("give --llama-cpp, --recordings or both")

    warnings.simplefilter("ignore")
    texts = args.calibration, args.other
    if args.llama_cpp:
        folder = args.folder / Path(args.model).name
        language.race(args.model, texts, LlamaCpp(args.llama_cpp), args.weights, folder, args.rounds)
    if args.recordings:
        print("\n| tokens a second | threads | qlower | ONNX Runtime | ratio |\n" + "| --- " * 5 + "|")
        for job in decoders.jobs(texts, args.recordings):
            decoders.race(job, args.folder / Path(job.name).name, args.rounds)


if __name__ == "__main__":
    main()
