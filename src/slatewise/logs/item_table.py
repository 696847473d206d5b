"""One table of items from `--items` and from what each batch of the log mentions."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from slatewise.errors import InputError
from slatewise.logs import feature_columns, feature_inference, id_rules, json_features
from slatewise.logs.annotation_rows import has_totals_label, starts_with_units_row
from slatewise.logs.cleaning import Part, find_column
from slatewise.logs.feature_columns import FEATURES, stacked
from slatewise.logs.feature_inference import FeatureParser
from slatewise.logs.id_columns import IdParser, parse_id_encoding
from slatewise.logs.notes import Notes
from slatewise.logs.number_formats import infer_decimal_mark
from slatewise.logs.options import LogOptions, split_names
from slatewise.logs.series import apply_expression, build_list_column, flatten_lists, get_lengths
from slatewise.logs.tables import Batch, read_batches


def read_items(options: LogOptions, parts: list[Part], parser: FeatureParser) -> pl.DataFrame:
    """The `id`, `is_exact` and features of each row of `--items`."""
    if options.items is None:
        return pl.DataFrame(schema={"id": pl.String, "is_exact": pl.Boolean})
    logged_ids = pl.concat(part.items["id"] for part in parts).unique()
    logged_keys = _compute_match_keys(logged_ids)
    chosen = split_names(options.item_features)
    column_names = [options.item_id or "id", id_rules.ID_ENCODING_COLUMN, *chosen]
    frames, source = [], None
    for batch in read_batches(options.items, column_names, parser.notes, only=bool(chosen)):
        try:
            frames.append(_parse_batch(batch, options, logged_keys, batch.source != source, parser))
        except (InputError, pl.exceptions.PolarsError) as error:
            raise InputError(f"{batch.source}: {str(error).splitlines()[0]}") from None
        source = batch.source
    if not sum(frame.height for frame in frames):
        raise InputError("the table that --items names has no rows with an id")
    return stacked(feature_inference.resolve_na_batches(frames))


def _compute_match_keys(ids: pl.Series) -> pl.Series:
    return apply_expression(ids, id_rules.build_match_key(pl.first()))


def _parse_batch(
    batch: Batch, options: LogOptions, logged_keys: pl.Series, is_first: bool, parser: FeatureParser
) -> pl.DataFrame:
    if batch.malformed:
        raise InputError(f"{batch.malformed:,} lines do not split into its columns")
    id_column = find_column(batch, options.item_id or "id", "item-id")
    encoding = parse_id_encoding(batch.frame.get_column(id_rules.ID_ENCODING_COLUMN, default=None))
    ids = IdParser(parser.notes, encoding).parse_item_ids(id_column).alias("id")
    is_logged = _compute_match_keys(ids).is_in(logged_keys.implode()).fill_null(False)
    is_item = _select_item_rows(batch.frame, ids, is_logged, is_first, parser.notes)
    names = split_names(options.item_features) or [
        name
        for name in batch.frame.columns
        if name not in (id_column.name, id_rules.ID_ENCODING_COLUMN)
        and not feature_columns.is_unnamed(name)
    ]
    columns = [find_column(batch, n, "item-features").alias(n).filter(is_item) for n in names]
    if names == ["features"] and _holds_objects(columns[0]):
        features = json_features.from_objects(columns[0])
    else:
        decimal = options.decimal or infer_decimal_mark(columns, batch.separator)
        features = parser.parse_columns(columns, decimal)
    items = pl.DataFrame([ids.filter(is_item), *features])
    return items.with_columns(is_exact=encoding is not None)


def _select_item_rows(
    frame: pl.DataFrame, ids: pl.Series, is_logged: pl.Series, is_first: bool, notes: Notes
) -> pl.Series:
    """A row whose id occurs in the log is an item, whatever it looks like."""
    is_blank = frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
    notes.add("rows of --items that have no id and were skipped", (ids.is_null() & ~is_blank).sum())
    is_annotation = has_totals_label(ids) | has_totals_label(frame.to_series())
    if is_first and starts_with_units_row(frame):
        is_annotation.scatter(0, True)
    is_annotation &= ids.is_not_null() & ~is_logged
    skipped = ids.filter(is_annotation)
    subject = "rows of --items that hold units or totals and were skipped"
    notes.add(subject, len(skipped), next(iter(skipped), None))
    return ids.is_not_null() & ~is_annotation


def _holds_objects(column: pl.Series) -> bool:
    if column.dtype == pl.String:
        return column.str.starts_with("{").all()
    return isinstance(column.dtype, pl.Struct)


def merged_items(
    listed: pl.DataFrame, parts: list[Part], known_ids: Sequence[str], notes: Notes
) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """The distinct items, sorted by id, and the parts' frames pointing at them. Empties `parts`."""
    tables = [part.items.with_columns(listed=False, is_exact=part.has_exact_ids) for part in parts]
    mentions = stacked(
        [*feature_inference.resolve_na_batches(tables), listed.with_columns(listed=True)]
    )
    exact_ids = mentions["id"].filter(mentions["is_exact"])
    exact_ids = pl.concat([exact_ids, pl.Series(known_ids, dtype=pl.String)])
    is_exact = mentions["id"].is_in(exact_ids.implode())
    ids = mentions["id"].zip_with(is_exact, id_rules.normalize_ids(mentions["id"]))
    mentions = mentions.drop("is_exact").with_columns(id=ids)
    kinds = mentions.hash_rows()
    first = kinds.arg_unique()
    # An id with no features is of no use unless a row that is kept points at it.
    needed = mentions.select(pl.any_horizontal("listed", FEATURES.is_not_null())).to_series()
    is_used = np.zeros(mentions.height, bool)
    starts = np.cumsum([0] + [table.height for table in tables])
    for part, start in zip(parts, starts, strict=False):
        kept = part.frame.filter(pl.col("cause").is_null())
        for name in "shown", "candidates":
            is_used[start + kept[name].explode(keep_nulls=False).to_numpy()] = True
    needed |= pl.Series(is_used)
    first = first.filter(kinds.gather(first).is_in(kinds.filter(needed).implode()))
    first = first.gather(
        mentions["id"]
        .gather(first)
        .to_frame()
        .select(pl.arg_sort_by("id", maintain_order=True))
        .to_series()
    )
    numbers = pl.int_range(len(first), dtype=pl.Int32, eager=True)
    rows = kinds.replace_strict(kinds.gather(first), numbers, default=-1)
    frames = []
    for start in starts[:-1].tolist():
        frame, items, *_ = parts.pop(0)
        pointed = rows.slice(start, items.height)
        frames.append(
            frame.with_columns(_through(frame[name], pointed) for name in ("shown", "candidates"))
        )
    items = mentions[first]
    _check_item_ids(items, ids.filter(is_used), notes)
    return items, frames


def _check_item_ids(items: pl.DataFrame, used_ids: pl.Series, notes: Notes) -> None:
    """Compare the ids of `--items` with `used_ids`, those of the rows that are kept."""
    listed_ids, used_ids = items["id"].filter(items["listed"]), used_ids.unique().sort()
    if id_rules.AMBIGUOUS_MARKER in used_ids and id_rules.AMBIGUOUS_MARKER not in listed_ids:
        notes.add(
            "item ids that were kept but may mean a missing value", 1, id_rules.AMBIGUOUS_MARKER
        )
    if len(repeated := listed_ids.filter(listed_ids.is_duplicated())):
        raise InputError(f"--items gives the id {repeated[0]!r} twice, with different features")
    if listed_ids.is_empty() or used_ids.is_empty():
        return
    unlisted = used_ids.filter(~used_ids.is_in(listed_ids.implode()))
    if len(unlisted) == len(used_ids):
        raise InputError(
            "no id of --items matches an id of the log: --items has "
            f"{listed_ids.head(3).to_list()} and the log has {used_ids.head(3).to_list()}; "
            "check --item-id"
        )
    unused = listed_ids.filter(~listed_ids.is_in(used_ids.implode()))
    for subject, ids in (
        ("item ids of the log that are not in --items", unlisted),
        ("ids of --items that are not in the log", unused),
    ):
        notes.add(subject, len(ids), next(iter(ids), None))


def _through(lists: pl.Series, rows: pl.Series) -> pl.Series:
    if not lists.count():
        return lists
    moved = rows.gather(flatten_lists(lists))
    return build_list_column(moved, get_lengths(lists)).alias(lists.name)
