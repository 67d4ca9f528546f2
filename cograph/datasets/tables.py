"""Export of a published data set to the tables that `cograph.read` and the command line accept."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from cograph.data import Observations
from cograph.datasets.p12 import P12
from cograph.datasets.p19 import P19
from cograph.datasets.pam import PAM
from cograph.datasets.published import PathLike
from cograph.errors import InputError, format_names
from cograph.utils.files import atomic_path

DATASETS: dict[str, Callable[[PathLike], Observations]] = {"p12": P12, "p19": P19, "pam": PAM}
LABEL_COLUMNS = {"p19": "sepsis", "pam": "activity"}


def write_tables(name: str, root: PathLike, output_directory: PathLike) -> list[Path]:
    """Export the data set `name`, whose files are in `root`, and return the paths of the tables.

    `events.parquet` has the columns id, time, variate and value. `static.csv` is written for p12 and p19.
    `labels.csv` has an id column and, for p12, mortality, length_of_stay and sofa; for p19, sepsis; and for
    pam, activity. Existing files are replaced only after all new ones are written.
    """
    if name not in DATASETS:
        raise InputError(f"There is no data set {name!r}. Choose from {format_names(DATASETS)}.")
    output_directory = Path(output_directory)
    if output_directory.is_file():
        raise InputError(f"{output_directory} is a file. Specify a directory for the tables.")
    data = DATASETS[name](root)
    labels = data.outcomes if isinstance(data, P12) else pd.DataFrame({LABEL_COLUMNS[name]: data.y})
    tables = {"static.csv": data.static, "labels.csv": labels}
    output_directory.mkdir(parents=True, exist_ok=True)
    events_path = output_directory / "events.parquet"
    paths = [events_path]
    with ExitStack() as stack:
        temporary_path = stack.enter_context(atomic_path(events_path))
        data.to_frame().to_parquet(temporary_path, index=False)
        for file_name, table in tables.items():
            if table is None:
                continue
            path = output_directory / file_name
            temporary_path = stack.enter_context(atomic_path(path))
            table.set_index(data.ids).to_csv(temporary_path, index_label="id")
            paths.append(path)
    return paths
