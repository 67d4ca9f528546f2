"""JSON storage of benchmark results.

This module does not import cograph, because some peers run in environments that lack it.
"""

import json
from pathlib import Path
from typing import Any

RESULTS_DIRECTORY = Path(__file__).parent / "results"
ACCURACY_RESULTS_PATH = RESULTS_DIRECTORY / "accuracy.jsonl"


def get_results_path(benchmark: str) -> Path:
    """Return the path of the JSON file that holds the results of `benchmark`."""
    return RESULTS_DIRECTORY / f"{benchmark}.json"


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".partial")
    temporary_path.write_text(json.dumps(content, indent=1, default=float) + "\n")
    temporary_path.replace(path)


def update_json(path: Path, key: str, value: Any) -> None:
    """Set `key` in the JSON object at `path`, creating the file if necessary."""
    content = json.loads(path.read_text()) if path.exists() else {}
    write_json(path, content | {key: value})


def load_results(benchmark: str) -> dict[str, Any]:
    """Return the stored results of `benchmark`, or an empty dict if it has none."""
    path = get_results_path(benchmark)
    return json.loads(path.read_text()) if path.exists() else {}


def record_result(benchmark: str, key: str, result: Any) -> None:
    """Print `result` and store it under `key` in the results of `benchmark`."""
    print(key, json.dumps(result, default=float), flush=True)
    update_json(get_results_path(benchmark), key, result)


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Return the records of a JSON Lines file, or an empty list if it does not exist."""
    if not path.exists():
        return []
    return [json.loads(line) for line in path.read_text().splitlines()]


def append_json_line(path: Path, record: dict[str, Any]) -> None:
    """Append `record` to a JSON Lines file."""
    with path.open("a") as file:
        print(json.dumps(record), file=file)
