"""`python -m benchmarks [SUITE...]` prints Markdown tables; progress goes to standard error."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

from benchmarks import report, suites
from benchmarks.engines import ENGINES
from benchmarks.harness import WrongResult, open_bench
from flight_server.demo.engine import LATEST
from flight_server.demo.process import LaunchError

_READ_PATH = ["read", "ecs", "shapes", "scaling", "start"]


def main() -> None:
    modules = {
        found.name: importlib.import_module(f"{suites.__name__}.{found.name}")
        for found in pkgutil.iter_modules(suites.__path__)
    }
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="suites:\n" + "\n".join(f"  {name:14}{module.__doc__}" for name, module in modules.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "suites",
        nargs="*",
        default=_READ_PATH,
        metavar="SUITE",
        help=f"or all; default: {' '.join(_READ_PATH)}",
    )
    parser.add_argument("--rows", type=int, default=2_000_000, help="documents to load; default: %(default)s")
    parser.add_argument("--repeat", type=int, default=3, help="timed runs of each; default: %(default)s")
    parser.add_argument("--data", type=Path, metavar="DIR", help="keep the loaded data here between runs")
    parser.add_argument("--engine", choices=ENGINES, default=LATEST, help="from 7, Elasticsearch")
    parser.add_argument(
        "--ecs-template",
        type=Path,
        metavar="FILE",
        help="Elastic's own template, in place of the generated one",
    )
    arguments = parser.parse_args()
    chosen = list(modules) if arguments.suites == ["all"] else arguments.suites
    if unknown := [name for name in chosen if name not in modules]:
        parser.error(f"no suite {unknown[0]!r}: choose from {', '.join(modules)}")
    if arguments.rows < 1000 or arguments.repeat < 1:
        parser.error("--rows must be 1000 or more, and --repeat 1 or more")
    try:
        with open_bench(
            arguments.engine, arguments.rows, arguments.repeat, arguments.data, arguments.ecs_template
        ) as bench:
            for name in chosen:
                modules[name].run(bench)
            if bench.targets:
                report.paragraph("## Targets")
                report.table(["Work", "Result", "Target"], bench.targets)
    except (LaunchError, WrongResult) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
