"""Runs ONNX's node tests, PyTorch's operator samples and a sweep of architectures through qlower.

`cargo xtask coverage` builds the runner and calls this with --generate, which needs requirements.txt. Cases are
generated once, and an interrupted run goes on where it stopped. Running them again needs only NumPy.
The exit status is 1 if any result is wrong, or if qlower crashes or hangs.
"""

import argparse
import importlib
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import judge, report
from .cases import COMPLETE, Facts

GENERATORS = {"onnx": "onnx_nodes", "aten": "aten_samples", "models": "sweep"}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("runner", type=Path, help="the built example run_case")
    add("folder", type=Path, help="where the cases are kept")
    add("--parts", type=lambda text: text.split(","), default=list(GENERATORS), help="of onnx,aten,models")
    add("--generate", action="store_true", help="first write the cases that are missing")
    add("--limit", type=int, help="generate only so many tests, operators or families")
    add("--fallback", action="store_true", help="rewrite refused programs as the Python package does; needs it")
    add("--filter", default="", help="run only the cases whose names match this regular expression")
    add("--only", type=Path, help="run only the cases that this file names")
    add("--held-out", action="store_true", help="run the third of the models that is otherwise left out")
    add("--float", action="store_true", help="do not quantize the models")
    add("--export", action="store_true", help="also export each case, and run that in ONNX Runtime")
    add("--causes", type=int, help="list only so many causes of refusal")
    add("--verbose", action="store_true", help="print each refusal in full")
    add("--jobs", type=int, default=os.cpu_count(), help="cases to run at once; 0 only generates")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(GENERATORS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(GENERATORS)}")
    return args


def chosen_cases(part: Path, args: argparse.Namespace) -> list[Path]:
    names = set(args.only.read_text().split()) if args.only else None
    cases = sorted(path.parent for path in part.glob("*/case.json"))
    cases = [case for case in cases if re.search(args.filter, case.name) and (names is None or case.name in names)]
    return [case for case in cases if Facts.load(case).held_out == args.held_out]


def main() -> None:
    args = arguments()
    # Some default configurations of transformers would fetch a backbone.
    os.environ["HF_HUB_OFFLINE"] = "1"
    referee = judge.Judge(args.runner.resolve(), quantizes=not args.float, exports=args.export)
    judged: list[str] = []
    for part in (args.folder / name for name in args.parts):
        if args.generate and not (part / COMPLETE).exists():
            importlib.import_module(f"{__package__}.{GENERATORS[part.name]}").generate(part, args.limit)
        cases = chosen_cases(part, args)
        if args.fallback:
            importlib.import_module(f"{__package__}.fallbacks").generate(cases, referee.runner)
        if args.jobs:
            with ThreadPoolExecutor(args.jobs) as pool:
                verdicts = dict(zip(cases, pool.map(referee.verdict, cases), strict=True))
            report.print_part(part, verdicts, args.causes, args.verbose)
            judged += (verdict for verdict, _ in verdicts.values())
    if args.jobs and not judged:
        sys.exit(f"{args.folder} has no such cases; add --generate, or widen the filter")
    sys.exit(judge.WRONG in judged)


if __name__ == "__main__":
    main()
