"""The command-line interface of benchmarks that consist of independent parts."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.storage import load_results, record_result


def run_parts(
    benchmark: str,
    parts: dict[str, Callable[[Path, str], Any]],
    write_tables: Callable[[dict[str, Any]], None],
    description: str,
) -> None:
    """Run the parts named on the command line, and call `write_tables` once all parts have results.

    Each part receives the data directory and the split to evaluate, `"test"` or `"validation"`.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, default=Path("datasets"))
    parser.add_argument("--validation", action="store_true", help="score the validation set; store nothing")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    options = parser.parse_args()

    for part in options.parts or parts:
        if options.validation:
            print(part, parts[part](options.data, "validation"))
        else:
            record_result(benchmark, part, parts[part](options.data, "test"))
    results = load_results(benchmark)
    if not options.validation and parts.keys() <= results.keys():
        write_tables(results)
