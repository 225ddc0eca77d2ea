import argparse
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import benchmarks.limits
from benchmarks.limits import answers, files, requests, rows
from benchmarks.limits.trial import MB, Limit, Outcome, Trial

LIMITS = [*files.LIMITS, *answers.LIMITS, *requests.LIMITS, *rows.LIMITS]


def attempt(limit: Limit, size: int, migrated_home: Path) -> Outcome:
    with TemporaryDirectory(prefix="etlportal-limits-") as folder:
        shutil.copytree(migrated_home, Path(folder, "home"))
        return limit.exceed(Trial(Path(folder)), size)


def fault_in(outcome: Outcome, limit: Limit) -> str:
    if outcome.usage.was_killed:
        return "killed"
    return "" if limit.words in outcome.said and "Traceback" not in outcome.said else "not refused in those words"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=benchmarks.limits.__doc__)
    parser.add_argument("--only", action="append", metavar="TEXT", help="the limits with this in their names")
    parser.add_argument("--verbose", action="store_true", help="show what each refusal says")
    options, faults = parser.parse_args(), 0
    print("| Limit | Just past | Far past |\n|---|---|---|")
    with TemporaryDirectory(prefix="etlportal-limits-") as folder:
        Trial(Path(folder)).prepare("migrate", "--verbosity=0")
        for limit in (each for each in LIMITS if any(text in each.name for text in options.only or [""])):
            cells = []
            for size in limit.sizes:
                outcome = attempt(limit, size, Path(folder, "home"))
                faults += bool(fault := fault_in(outcome, limit))
                used = f"{outcome.usage.seconds:.1f} s, {outcome.usage.peak_bytes // MB} MB"
                cells.append(f"{used}, **{fault}**" if fault else used)
                if fault or options.verbose:
                    print(f"{limit.name}, {size:,}: {' '.join(outcome.said.split())[:300]}", file=sys.stderr)
            print(f"| {limit.name} | {' | '.join(cells)} |", flush=True)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
