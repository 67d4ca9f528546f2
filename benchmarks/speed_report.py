"""Generate the tables and plots of docs/benchmarks.md and docs/scaling.md from the stored results."""

from typing import Any

from benchmarks.gpu_report import format_gpu_report
from benchmarks.reporting import IMAGES_DIRECTORY, create_figure, format_table, update_page
from benchmarks.storage import load_results

Row = dict[str, Any]


def write_report() -> None:
    """Update both pages and the scaling plot."""
    rows = {part: result["rows"] for part, result in load_results("speed").items()}
    benchmark_sections = {
        "operator": _format_operator_table(rows["operator"], rows["forward"]),
        "search": _format_search_speedup(rows["search"]),
        "step": _format_step_table(rows["step"]),
        "limit": _format_throughput_table(rows["limit"]),
        "kernels": _format_kernel_table(rows["kernels"]),
        "reading": _format_reading_times(load_results("reading"), load_results("parsing")),
        "explanations": _format_explanation_results(load_results("explanations")),
        "gpu": format_gpu_report(load_results("gpu")),
        "gpu_host": _format_host_overhead(load_results("gpu_host")),
    }
    update_page("benchmarks.md", benchmark_sections)
    in_memory_rows = rows["wide"] + rows["long_fit"] + rows["long_prediction"]
    scaling_sections = {
        "growth": _format_scaling_table(rows["growth"]),
        "extremes": _format_large_input_table(in_memory_rows, rows["mapped"]),
        "ties": _format_tie_table(rows["ties"]),
    }
    update_page("scaling.md", scaling_sections)
    _plot_scaling(rows["growth"])


def _format_speedup(peer_time: float, cograph_time: float) -> str:
    decimals = 1 if peer_time < 10 * cograph_time else 0
    return f"{peer_time / cograph_time:.{decimals}f}×"


def _format_fastest_speedup(row: Row, peer: str) -> str:
    """Format cograph's speed-up over the fastest configuration whose name starts with `peer`."""
    peer_time = min(time for name, time in row.items() if name.startswith(peer))
    return _format_speedup(peer_time, row["cograph"])


def _list_unique(rows: list[Row], column: str) -> list[Any]:
    return list(dict.fromkeys(row[column] for row in rows))


def _format_operator_table(rows: list[Row], forward_rows: list[Row]) -> str:
    body = [
        [
            f"{row['data']} {row['relation']}, {row['heads']}",
            f"{row['cograph']:.1f}",
            _format_fastest_speedup(row, "message passing"),
            _format_fastest_speedup(row, "padded"),
            _format_fastest_speedup(forward_row, "flex"),
        ]
        for row, forward_row in zip(rows, forward_rows, strict=True)
    ]
    header = ["Data, relation, heads × head size", "cograph (ms)", "PyG", "Padded", "FlexAttention (forward)"]
    return format_table(header, body)


def _format_search_speedup(rows: list[Row]) -> str:
    speedups = [row["knn_graph"] / row["cograph"] for row in rows]
    speedup_range = f"{min(speedups):.0f} to {max(speedups):.0f}"
    return f"The neighbour search is {speedup_range} times as fast as torch-cluster's `knn_graph`."


def _format_step_table(rows: list[Row]) -> str:
    def format_cell(row: Row, name: str) -> str:
        if f"{name} s" not in row:
            return ""
        seconds = row[f"{name} s"]
        time = f"{seconds:.2f} s" if name == "cograph" else _format_speedup(seconds, row["cograph s"])
        return f"{time}, {row[f'{name} gb']:.1f} GB"

    titles = {
        "cograph": "cograph",
        "padded": "Padded",
        "message passing": "PyG",
        "message passing, compiled": "PyG, compiled",
    }
    body = [[f"{row['data']}, {row['dtype']}", *(format_cell(row, name) for name in titles)] for row in rows]
    return format_table(["Data, precision", *titles.values()], body)


def _format_throughput_table(rows: list[Row]) -> str:
    body = []
    for row in rows:
        step_rate = row["gflop"] / row["s"]
        utilization = step_rate / max(row["torch.mm"], row["oneDNN"])
        step_cell = f"{step_rate:.0f} ({utilization:.0%})"
        body.append([row["dtype"], f"{row['torch.mm']:.0f}", f"{row['oneDNN']:.0f}", step_cell])
    return format_table(["GFLOP/s", "`torch.mm`", "oneDNN", "cograph's step"], body)


def _format_kernel_table(rows: list[Row]) -> str:
    slowdowns: dict[str, list[str]] = {}
    for row in rows:
        slowdown = row["without s"] / row["with s"] - 1
        slowdowns.setdefault(row["kernel"], []).append(f"{row['step']} {slowdown:+.0%}")
    body = [[kernel, "; ".join(cells)] for kernel, cells in slowdowns.items()]
    return format_table(["Kernel", "Step time without it"], body)


def _format_reading_times(reading: dict[str, Any], parsing: dict[str, Any]) -> str:
    layouts = reading["layouts"].values()
    small = [layout["small"]["seconds"] for layout in layouts]
    large = [layout["large"]["seconds"] for layout in layouts]
    static = reading["static"]
    return (
        f"Across {len(layouts)} CSV layouts, reading 1 million points takes {min(small):.2f} to "
        f"{max(small):.2f} s, and 10 million take {min(large):.1f} to {max(large):.1f} s.\n"
        f"A static table of {static['rows']} rows and {static['columns']:,} columns takes "
        f"{static['seconds']:.2f} s (pandas: {static['pandas_seconds']} s).\n"
        f"On an AMD Zen 3, parsing the publishers' files takes {parsing['p12']['parse_s']:.1f} s for P12 and "
        f"{parsing['p19']['parse_s']:.1f} s for P19."
    )


def _format_explanation_results(result: dict[str, Any]) -> str:
    seconds = result["seconds"]
    removal = result["removal"]
    return (
        f"Explaining one stay takes a median of {seconds['one_stay_median']:.2f} s and at most "
        f"{seconds['one_stay_slowest']:.2f} s. Explaining {result['stays']} stays in one call takes "
        f"{seconds['all_stays']:.0f} s.\n"
        "Removing the 5% of points with the largest absolute contributions changes the log-odds by "
        f"{removal['absolute_change_top']:.2f} on average.\n"
        f"Removing a random 5% changes them by {removal['absolute_change_random']:.2f}."
    )


def _format_host_overhead(result: dict[str, Any]) -> str:
    microseconds = result["microseconds"]["forward and backward"]
    return (
        f"With kernel launches stubbed out, a forward and backward pass takes {microseconds} µs on the Zen 5."
    )


def _format_scaling_table(rows: list[Row]) -> str:
    cells = {(row["points"], row["way"]): f"{row['s']:#.2g} s, {row['gb']:.2f} GB" for row in rows}
    implementations = _list_unique(rows, "way")
    body = [
        [f"{point_count:,}", *(cells.get((point_count, name), "out of memory") for name in implementations)]
        for point_count in _list_unique(rows, "points")
    ]
    return format_table(["Points", *implementations], body)


def _format_large_input_table(in_memory_rows: list[Row], memory_mapped_rows: list[Row]) -> str:
    body = [
        [row["task"], f"{row['points']:,}", f"{row['s']:.0f} s", f"{row['gb']:.1f} GB"]
        for row in in_memory_rows
    ]
    title = "The small network, one epoch from disk"
    for row in memory_mapped_rows:
        body.append([title, f"{row['points']:,} in all", "", f"{row['private gb']:.1f} GB private"])
    return format_table(["", "Points", "Time", "Peak memory"], body)


def _format_tie_table(rows: list[Row]) -> str:
    tie_counts = [f"{row['at one time']:,}" for row in rows]
    times = [f"{row['s']:.2f} s" for row in rows]
    return format_table(["Points at each time", *tie_counts], [["A default step on 100,000 points", *times]])


def _plot_scaling(rows: list[Row]) -> None:
    figure, panels = create_figure(2)
    labels = {"s": "seconds for a training step", "gb": "GB added by a training step"}
    for axes, (column, label) in zip(panels, labels.items(), strict=True):
        for name in _list_unique(rows, "way"):
            curve = [row for row in rows if row["way"] == name]
            axes.loglog([row["points"] for row in curve], [row[column] for row in curve], "o-", label=name)
        axes.set(xlabel="points in one observation", ylabel=label)
    panels[0].legend(frameon=False)
    figure.savefig(IMAGES_DIRECTORY / "scaling.png")


if __name__ == "__main__":
    write_report()
