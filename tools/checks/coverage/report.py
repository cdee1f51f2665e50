"""Prints the verdicts of one part."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import judge
from .cases import Facts, journal


def counts(verdicts: Iterable[str]) -> str:
    counted = Counter(verdicts)
    shares = (f"{count} {verdict} ({count / counted.total():.1%})" for verdict, count in counted.most_common())
    return f"{counted.total()} cases: {', '.join(shares)}"


def print_causes(title: str, details: Mapping[str, str], most: int | None) -> None:
    by_cause = defaultdict(list)
    for name, detail in details.items():
        for cause in judge.causes(detail):
            by_cause[cause].append(name)
    if by_cause:
        print(f"{title}, for {len(by_cause)} causes:")
    for cause, names in sorted(by_cause.items(), key=lambda pair: (-len(pair[1]), pair[0]))[:most]:
        print(f"{len(names):5}  {cause}  <- {', '.join(names[:2])}")


def print_part(part: Path, verdicts: Mapping[Path, tuple[str, str]], most: int | None, verbose: bool) -> None:
    facts = {case: Facts.load(case) for case in verdicts}
    print(f"== {part.name}")
    for kind in (judge.PASSED_IN_PYTHON, judge.REFUSED):
        found = {
            case.name: why for case, (verdict, why) in verdicts.items() if verdict == kind and not facts[case].apart
        }
        print_causes(kind, found, most)
    shown = [judge.REFUSED] * verbose + [judge.EXPORT_DIFFERS, judge.NOT_QUANTIZED, judge.DISPUTED, judge.WRONG]
    for kind in shown:
        for case, (verdict, detail) in verdicts.items():
            if verdict == kind:
                print(f"{verdict}: {case.name}: {detail}")

    groups = defaultdict(list)
    for case, (verdict, _) in verdicts.items():
        apart, group = facts[case].apart, facts[case].group
        for name in [f"apart, {apart}"] if apart else filter(None, ["all", group]):
            groups[name].append(verdict)
    for name, members in sorted(groups.items()):
        print(f"{part.name}, {name}: {counts(members)}")
    tried = journal(part)
    if without := sum(map(bool, tried.values())):
        print(f"{part.name}: {without} of the {len(tried)} tried gave no case; its journal.tsv says why")
