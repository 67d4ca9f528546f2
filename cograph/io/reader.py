"""The public function `read`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cograph.data.storage import is_prepared, read_dataset
from cograph.data.store import ObservationStore
from cograph.io.context import ReadContext, to_name_list
from cograph.io.pipeline import build_store, to_observations
from cograph.io.prepared import PreparedSource
from cograph.io.sources.directories import load_table
from cograph.io.sources.files import is_path
from cograph.io.splits import load_splits
from cograph.io.table_cache import TableCache, TablesByRole

if TYPE_CHECKING:
    from cograph.data import Observations

Names = str | Sequence[str] | None


def read(
    events: Any,
    labels: Any = None,
    target: Names = None,
    static: Any = None,
    *,
    queries: Any = None,
    id: str | None = None,
    time: Names = None,
    variate: str | None = None,
    value: str | None = None,
    features: Names = None,
    group: str | None = None,
    event_time: str | None = None,
    entry_time: str | None = None,
    ignore: Names = None,
    keep: Names = None,
    categories: Names = None,
    gaps: str | float | Sequence[str | float] | None = None,
    replace: Mapping[Any, float] | None = None,
    single: bool | None = None,
    split: Names = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    yearfirst: bool | None = None,
    timezone: str | None = None,
    time_unit: str | None = None,
    sheet: str | None = None,
    schema: dict[str, Any] | None = None,
    remembered: bool = False,
) -> "Observations":
    """Read tables of events, labels and static features, and join them by id.

    Each of `events`, `labels`, `static` and `queries` is one of these:

    - The path of a text file that is separated by commas, tabs, semicolons, pipes or spaces, optionally
      compressed as `.gz`, `.bz2` or `.zst`. The header must be in the first 100 rows. A byte-order mark,
      blank rows, a title above the header, up to 4 rows of units under it, and R's row names are skipped.
    - The path of an xlsx, Parquet or Arrow file. A formula in a workbook needs a stored value.
    - The path of a directory with the shards of one table. Subdirectories are included, and one such as
      `id=7` becomes a column. Only the most frequent file type is read.
    - A pandas, Polars or Arrow table, or a dict of columns. A named pandas index counts as a column, and an
      unnamed `DatetimeIndex` of the events as the time.

    Column names match in any letter case. Ids, variate names and classes are case-sensitive, and are returned
    stripped and in Unicode NFC form. Text becomes integers only if it round-trips, so `007` stays text and
    `NA` is a name. The integer 7 joins the text `7`, but `007` in one table and `7` in another is an error.

    Args:
        events: The measurements, in one of these forms.

            - A long table with the columns id, time, variate and value. A `text_value` column holds the
              states of variates that have no numbers. A variate with two units in a `unit` column is an
              error, unless that column is ignored. Other columns are not used, unless `features` lists
              them. The rows of a numeric variate `x` that have only text form the variate `x (text)`. If most
              rows of `x` have no value at all, they form the event `x (no value)`.
            - A wide table with id, time and one column for each variate. Columns that only number the rows
              or hold other dates are dropped, and those that resemble a key are reported in `counts`.
            - Either of these without an id column, as one recording whose id is the file's name.
            - A directory of such files, each of which is one observation with the file's name as its id.
            - A MEDS table with `subject_id`, `time`, `code` and optionally `numeric_value`, or the root
              directory of a MEDS data set, with its splits. A row with no time is a static feature.
              `MEDS_DEATH` is dropped. `MEDS_BIRTH` becomes the static feature `age`, in years, at each query
              or else at the last event.
            - A directory written by `Observations.save`. Its points stay on disk.
        labels: One row for each observation, or any number of rows that each have a `prediction_time`. A
            plain time column also counts if some id has several times. Rows that also have `start_time`, or
            have `start` and `end`, are intervals that include both ends. An observation with no row is
            dropped, and a labelled id with no events becomes an empty observation. A missing or infinite
            label is an error, as are two different labels for one id and time.
        target: The column to predict, or a list of them. The default is the only column of `labels` that is
            not an id, a time, the group or ignored. It is looked up in `labels`, then `static`, then
            `events`. If there are no `labels` and no other table has it, `y` is None. A target that varies
            within an id of the events creates one query for each row that has it. Of several targets, all
            but one may be missing in a row. A target is never an input, unless `keep` lists it.
        static: Features that are constant in time, with one row for each observation. Repeated rows must
            agree. A column is numeric, optionally with one unit, or else categorical. Dates become Unix
            seconds, and codes with leading zeros stay categories. A numeric column with a cell such as
            `>89` is an error. An observation with no row gets missing values. An id that is only in this
            table is dropped if there are `labels` or `queries`, and else becomes an empty observation. With
            queries, a feature that an id's first timed row lacks and a later one has is an error.
        queries: Any number of rows with an id and a time, and for intervals a `start_time`. They select the
            observations and their order. If `queries`, or a `prediction_time` in any table, give each id
            exactly one time, later events are dropped.
        id: The id column. A table without it falls back to `id` or `subject_id`.
        time: The time column, with the fallback `time` or else the only column of dates. A list names a day
            and a time of day, or columns such as `["year", "month", "day", "hour"]`. A `date` column next to
            a time of day is combined with it. Numbers such as `2.5` are stored as they are. Dates such as
            `2024-01-31T14:30+01:00`, `Jan 31, 2024 2:30 PM`, `20240131` or `2024-Q1` become Unix seconds.
            Elapsed times such as `26:30` (hours and minutes) or
            `1 days 02:30:00` become seconds. These are errors: an impossible date, times of day that pass
            midnight with no date, and a value with no time outside MEDS. Rows with no time at the top of a
            file, such as a device's settings, are dropped.
        variate: The column of variate names in a long table. The fallback is `variate`, or `code` in MEDS.
            Rows with no name are dropped. Beyond 10,000 variates, the rarest are dropped.
        value: The column of values in a long table. The fallback is `value` or `numeric_value`. A variate
            with numbers, booleans or one unit, as in `$110.50` or `61.5 kg`, is numeric, and its duplicates
            at one time are averaged. One with only text is categorical, and is stored as indices into
            `states[variate]`. One with no value in any row, or with over 1,000 states, is an event and is
            stored as 1. Text among numbers, two units in one variate and infinite values are errors.
        features: Further columns of the events to carry on each point, such as a measurement's error or an
            event's embedding. Each holds numbers, up to 1,000 categories, or lists of numbers of one length,
            which in a text file are written as `[0.1, 0.2]`. Any cell may be missing. In a wide table, all
            points of a row share its features. Duplicates get the mean of their numbers, and the first of
            their categories in sorted order. With a list column, all features are stored as float32.
        group: The column, such as the patient, whose observations every split keeps together. It is looked
            up like `target`, and is likewise never an input. The default is a column of any table that is
            named like a person, such as `subject`, or an unused column of `labels` that divides the ids
            into at least 5 groups and is not a measurement. List it in `ignore` to have no groups.
        event_time: For `CoFormerSurvival`, the column of the time at which each id had its event or was
            censored, on the time axis of the events. `target` is then the event column, with 0 for
            censoring, and `y` has the columns event and event time. It is looked up like `target`.
        entry_time: The column of the time at which follow-up began, for delayed entry. It becomes the third
            column of `y`. Earlier readings are still inputs.
        ignore: Columns or variates to exclude, such as notes and other outcomes.
        keep: Columns or variates to use as inputs although they have the name of the target or the group,
            only number the rows, hold text that identifies observations, or are `MEDS_BIRTH` or `MEDS_DEATH`.
            A target that varies within the events cannot be kept.
        categories: Columns or variates that are categorical although they look like numbers.
        gaps: Additional missing-value markers, as words or numbers such as `-200`. They never apply to times.
            Empty cells, `NA`, `N/A`, `#N/A`, `NaN`, `null` and, among numbers, `None` are always missing.
            Missing events are dropped and counted. Zero and negative values are data.
        replace: The number that a text stands for among numeric values, in any letter case, as in
            `{"Low": 40}`. It never applies to times, ids or the states of a categorical variate.
        single: Whether events with no id column are one recording. By default it is an error if a column may
            identify several recordings. With a directory, `True` combines its files into one recording.
        split: The splits of a MEDS data set to read, such as `"held_out"`. The default is all of them. The
            result's `splits` holds the split of each observation, and `fit` leaves out `held_out`.
        header: Whether an events file has a row of column names. With `False` and no `names`, the columns
            are named `"0"`, `"1"` and so on.
        names: The name of each column of an events file with no header. With `header=True`, they replace
            the names in the file.
        encoding: The encoding of text files. The default is UTF-8, and it is never detected.
        decimal: The decimal mark, `"."` or `","`. By default it is inferred, and thousands separators are
            accepted. It is required for `1,234`, or for `1.234` in a semicolon-separated file, if no other
            number determines the mark.
        dayfirst: Whether `01/02/2024` is 1 February. By default one date such as `31/01/2024` determines the
            order for its column. It is required if there is no such date, or for two-digit years.
        yearfirst: Whether `23.06.29` is 29 June 2023. An order of day, month and year that scrambles rows
            which another order sorts is an error.
        timezone: The time zone, such as `"Europe/Berlin"` or `"+02:00"`, of the dates in events, labels and
            queries whose cell and column name state none. It is also the zone of the dates in results.
            Without it, dates with and without a zone cannot be mixed, and an hour that repeats when
            daylight saving time ends is an error. With it, the order of the rows resolves that hour.
        time_unit: The unit of numeric times: `"s"`, `"ms"`, `"us"` or `"ns"` for Unix times, or `"excel"`
            for the serial dates of a spreadsheet. Times under 100,000,000 seconds are elapsed times.
        sheet: The workbook sheet that holds the events. By default, each table is the sheet named `events`,
            `labels`, `static` or `queries`, or else the only visible sheet with such a table.
        schema: The types, units, decimal marks and date order of an earlier call, from its `columns`, so that
            a row is parsed identically in any table. Explicit options override it.
        remembered: Whether the column names come from the `columns` of an earlier call. The group may then be
            absent and, if there are no `labels`, the target may be incomplete.

    Returns:
        The observations, in the order in which their ids first appear in `queries` or else in `events`, with
        sorted variates. `counts` reports what was merged or dropped. `read(new_events, **result.columns)`
        parses new tables in the same way, as does `read(new_events, **model.columns_)`.

    Raises:
        InputError: If a table is invalid or ambiguous, or `ignore`, `keep` or `categories` lists an unknown
            name. The message gives the file, line and column, and the fix. Also beyond these limits: 10,000
            variate columns or static columns, 1,000 classes, 100,000,000 points in one observation, and an
            expansion of 200 times for a compressed file that exceeds 64 MiB.

    Example:
        >>> import cograph
        >>> events = {
        ...     "id": ["T1", "T1", "T1", "T2"],
        ...     "time": ["00:07", "00:07", "26:30", "02:00"],
        ...     "variate": ["heart rate", "heart rate", "temperature", "heart rate"],
        ...     "value": [80, 90, 38.2, 64],
        ... }
        >>> data = cograph.read(events, labels={"id": ["T2", "T1"], "died": [0, 1]})
        >>> data.ids.tolist(), data.sizes.tolist(), data.y.tolist()
        (['T1', 'T2'], [2, 1], [1, 0])
        >>> data.counts
        {'repeated readings, averaged with another at the same time': 1}
    """
    return to_observations(read_store(**locals()))


def read_store(**options: Any) -> ObservationStore:
    """Do `read`, whose arguments are given by keyword, without importing torch."""
    sources = {role: options.pop(role, None) for role in ("events", "labels", "static", "queries")}
    context = ReadContext(**options)
    paths = {role: Path(source).expanduser() for role, source in sources.items() if is_path(source)}
    tables: TablesByRole = {}
    for role, source in sources.items():
        if role == "events" and role in paths and is_prepared(paths[role]):
            prepared_data = ObservationStore(**read_dataset(paths[role]))
            tables[role] = PreparedSource(str(paths[role]), prepared_data)
            context.column_names["id"] = context.column_names["id"] or to_name_list(
                prepared_data.columns.get("id")
            )
        elif source is not None or role == "events":
            tables[role] = load_table(source, role, context, excluded_paths=list(paths.values()))
    splits = load_splits(tables["events"], paths.get("events"))
    if splits is not None:
        tables["splits"] = splits
    cache = TableCache.try_create(tables, context, file_roles=paths)
    data = build_store(tables, context)
    data.source = cache
    if cache is None:  # Arrow would otherwise retain the memory of these large tables during a fit
        tables.clear()
        pa.default_memory_pool().release_unused()
    return data
