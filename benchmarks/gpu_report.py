"""Format the results of the GPU benchmark as Markdown, against the strongest peer in each case."""

from benchmarks.gpu_plan import CPU_FIT_CORES, DATASETS, DTYPES, FALLBACK, FITS, RELATIONS
from benchmarks.reporting import format_table

# A peer whose relative difference from cograph reaches this limit does not compute the same function.
MAX_RELATIVE_DIFFERENCE = {"float32": 1e-3, "bfloat16": 0.1}


def format_gpu_report(results: dict) -> str:
    """Format the environment, the table of speed-ups and any excluded measurements."""
    peer_rows = []
    exclusions = []
    for row in results["rows"]:
        reason = _get_exclusion_reason(row)
        if reason is not None:
            exclusions.append(
                f"Excluded: {row['peer']}, {row['task']}, {row['data']}, {row['dtype']}. {reason}"
            )
        elif row["peer"] != FALLBACK:
            peer_rows.append(row)
    body = [
        [f"{dataset}, {task}", *(_format_strongest_peer(peer_rows, dataset, task, dtype) for dtype in DTYPES)]
        for dataset in DATASETS
        for task in (*RELATIONS, "step")
    ]
    search_ms = max(row["ms"] for row in results["search"])
    summary = (
        f"Measured on an {results['device']} with torch {results['versions']['torch']} "
        f"(GPU tests: {results['tests']}). The neighbour search takes {search_ms:.1f} ms per batch."
    )
    table = format_table(["cograph's time; strongest peer", *DTYPES], body)
    return "\n\n".join([summary, table, *_format_step_notes(results), *exclusions])


def format_fit_report(results: dict) -> str:
    """Format the table of whole fits on both devices, the prediction times, and any failures."""
    rows = {(row["fit"], row["device"]): row for row in results["fits"]}
    body = []
    for name in FITS:
        pair = [rows.get((name, device), {}) for device in ("cuda", "cpu")]
        seconds = [f"{row['seconds']:.1f} s" if "seconds" in row else "" for row in pair]
        scores = ", ".join(f"{row['score']:.3f}" for row in pair if "score" in row)
        gpu_row, _ = pair
        label = name if gpu_row.get("is_real") else f"{name} (simulated)"
        body.append([label, *seconds, f"{gpu_row.get('score_name', '')} {scores}"])
    header = ["Fit", results["device"], f"{CPU_FIT_CORES} cores of its host", "Test score on each"]
    notes = [
        f"On `{device}`, predicting one stay of P12 takes {row['predict_one_ms']:.0f} ms, and predicting its "
        f"test set {row['predict_all_ms']:.0f} ms."
        for (_, device), row in rows.items()
        if "predict_one_ms" in row
    ]
    for (name, device), row in rows.items():
        messages = [row["failure"]] if "failure" in row else row["fallbacks"]
        notes += [f"The fit {name!r} on `{device}`: {message}" for message in messages]
    return "\n\n".join([format_table(header, body), "\n".join(notes)])


def _format_step_notes(results: dict) -> list[str]:
    notes = [
        f"Captured, the {row['data']} step in {row['dtype']} takes {row['cograph_captured_ms']:.1f} ms."
        for row in results["rows"]
        if "cograph_captured_ms" in row
    ]
    notes += [
        f"A step of two layers of width 64 on {row['points']:,} points takes {row['seconds']:.1f} s and "
        f"{row['gb']:.0f} GB."
        for row in results.get("long_steps", [])
    ]
    return ["\n".join(notes)] if notes else []


def _format_strongest_peer(rows: list[dict], dataset: str, task: str, dtype: str) -> str:
    case_rows = [row for row in rows if (row["data"], row["task"], row["dtype"]) == (dataset, task, dtype)]
    if not case_rows:
        return ""
    row = min(case_rows, key=_compute_speedup)
    peer, _, _ = row["peer"].partition(", blocks")
    return f"{row['cograph_ms']:.1f} ms; {peer} {_compute_speedup(row):.1f}×"


def _compute_speedup(row: dict) -> float:
    return row["peer_ms"] / row["cograph_ms"]


def _get_exclusion_reason(row: dict) -> str | None:
    if "failure" in row:
        return row["failure"].splitlines()[0][:200]
    if not row["difference"] < MAX_RELATIVE_DIFFERENCE[row["dtype"]]:  # Also true for NaN.
        return f"Its result differs from cograph's by {row['difference']:.1e}."
    return None
