"""One batch of a log in the canonical columns, with ids as integers and each bad row's cause."""

from collections import Counter
from typing import NamedTuple

import polars as pl

from slatewise.errors import InputError
from slatewise.logs import cells, click_flags, json_features, times
from slatewise.logs.annotation_rows import ends_with_totals_row
from slatewise.logs.feature_columns import FEATURES
from slatewise.logs.feature_inference import FeatureParser, TextFormats
from slatewise.logs.id_columns import IdParser, parse_id_encoding
from slatewise.logs.id_rules import ID_ENCODING_COLUMN
from slatewise.logs.labels import labels
from slatewise.logs.limits import LARGEST, MAX_CANDIDATES, MAX_ID_LENGTH, MAX_SLATE
from slatewise.logs.model_hints import ModelHints
from slatewise.logs.notes import Notes
from slatewise.logs.number_formats import infer_decimal_mark
from slatewise.logs.options import LogOptions, split_names
from slatewise.logs.probability_columns import parse_probabilities
from slatewise.logs.series import (
    build_list_column,
    explode_ids,
    factorize_strings,
    flatten_lists,
    get_lengths,
)
from slatewise.logs.tables import Batch, plain

_NAMED_BY_OPTION = (
    *("shown", "clicked", "clicks", "user", "session", "time"),
    *("reward", "probability", "candidates", "left", "position"),
)
_FIXED_NAMES = (
    *("event_id", "pending", "clicks_hidden", "user_features", "item_features"),
    *("feedback_outage", "log_probability", ID_ENCODING_COLUMN),
)
_EXPORT_METADATA = ("model", "arm", "explored")
"""Columns that `export` writes for other tools."""

_CAUSES = (
    "pending",
    "feedback outage",
    "totals row",
    "nothing shown",
    "unreadable list",
    "unreadable clicks",
    "click outside the slate",
    "click flags do not match the slate",
    "unreadable time",
    "unreadable reward",
    "unreadable position",
    "no slate key",
    "probability outside (0, 1]",
    "repeated row",
)
"""A row with several faults counts under the first."""
CAUSES = pl.Enum(_CAUSES)


class Part(NamedTuple):
    frame: pl.DataFrame
    """Its `shown` and `candidates` hold rows of `items`."""
    items: pl.DataFrame
    dropped: Counter[str]
    """Rows that are already left out. The frame's `cause` marks those still to be."""
    notes: Notes
    used_columns: set[str]
    has_exact_ids: bool
    has_rewards: bool
    text_formats: dict[str, TextFormats]
    """Of the "user" and the "item" features."""


def wanted_columns(options: LogOptions) -> list[str]:
    named = [getattr(options, role) or role for role in _NAMED_BY_OPTION]
    listed = options.user_features, options.item_features, options.slate
    return [*named, *_FIXED_NAMES, *(name for names in listed for name in split_names(names))]


def find_column(batch: Batch, name: str, option: str) -> pl.Series:
    """The column of that name, in whatever letter case, or an error that lists those there are."""
    if (column := _lookup(batch, name)) is None:
        found = ", ".join(repr(each[:40]) for each in batch.columns[:60])
        raise InputError(f"there is no column {name!r} (--{option}); the columns are {found}")
    return column


def _lookup(batch: Batch, name: str) -> pl.Series | None:
    alike = [each for each in batch.frame.columns if plain(each) == plain(name)]
    if not alike:
        return None
    found = name if name in alike else alike[0]
    if batch.columns.count(found) > 1 or (len(alike) > 1 and name not in alike):
        raise InputError(f"several columns are called {name!r}; rename all but one")
    return batch.frame[found]


def clean(batch: Batch, options: LogOptions, hints: ModelHints) -> Part:
    try:
        return _Cleaner(batch, options, hints).part()
    except (InputError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{batch.source}: {str(error).splitlines()[0]}") from None


class _Cleaner:
    def __init__(self, batch: Batch, options: LogOptions, hints: ModelHints) -> None:
        self.options = options
        self.batch = batch._replace(frame=_without_blank_rows(batch.frame))
        self.height = self.batch.frame.height
        self.faults: list[tuple[str, pl.Series]] = []
        self.notes = Notes()
        self.parsed_keys: dict[str, pl.Series] = {}
        self.used_columns: set[str] = set()
        encoding = parse_id_encoding(self._column(ID_ENCODING_COLUMN))
        self.ids = IdParser(self.notes, encoding, hints.people)
        self.feature_parsers = {
            "user": FeatureParser(hints.user_categories),
            "item": FeatureParser(hints.item_categories),
        }
        self.decimal = options.decimal or infer_decimal_mark(
            self._list_numeric_columns(), batch.separator
        )

    def _list_numeric_columns(self) -> list[pl.Series]:
        """The columns that may hold numbers, as opposed to lists of ids such as `1,2`."""
        options = self.options
        names = [options.reward or "reward", options.probability or "probability"]
        names += split_names(options.user_features) + split_names(options.item_features)
        return [column for name in names if (column := _lookup(self.batch, name)) is not None]

    def part(self) -> Part:
        if "pending" in self.batch.columns:
            self.used_columns.update(_EXPORT_METADATA)
        if not self.ids.encoding and ends_with_totals_row(self.batch.frame):
            self.faults.append(
                ("totals row", pl.int_range(self.height, eager=True) == self.height - 1)
            )
        slots = self._shown()
        shown = _drop_missing_ids(slots)
        is_unreadable = dict(self.faults).get("unreadable list", shown.is_null() & False)
        self.faults.append(("nothing shown", (shown.list.len().fill_null(0) == 0) & ~is_unreadable))
        columns = {**self._clicks(shown, slots), **self._outcomes(), **self._identities()}
        id_lists = {"shown": shown, **self._parse_candidates()}
        self.faults.sort(key=lambda fault: _CAUSES.index(fault[0]))
        found = [pl.when(rows).then(pl.lit(cause, CAUSES)) for cause, rows in self.faults]
        frame = pl.DataFrame(columns).with_columns(cause=pl.coalesce(found))
        is_kept = frame["cause"].is_null()
        items, pointers = self._items(id_lists, is_kept)
        frame = frame.with_columns(*self._user_features(is_kept), **pointers)
        for parser in self.feature_parsers.values():
            self.notes.merge(parser.notes, keep_examples=False)
        return Part(
            frame,
            items,
            Counter({"malformed line": self.batch.malformed}),
            self.notes,
            self.used_columns,
            has_exact_ids=self.ids.encoding is not None,
            has_rewards="reward" in columns and columns["reward"].filter(is_kept).count() > 0,
            text_formats={side: parser.formats for side, parser in self.feature_parsers.items()},
        )

    def _column(self, role: str) -> pl.Series | None:
        if role in _NAMED_BY_OPTION and (name := getattr(self.options, role)):
            return self._require_column(name, role)
        if (column := _lookup(self.batch, role)) is not None:
            self.used_columns.add(column.name)
        return column

    def _require_column(self, name: str, option: str) -> pl.Series:
        column = find_column(self.batch, name, option)
        self.used_columns.add(column.name)
        return column

    def _listed(self, option: str) -> list[pl.Series]:
        names = dict.fromkeys(split_names(getattr(self.options, option)))
        return [self._require_column(n, option.replace("_", "-")).alias(n) for n in names]

    def _checked(self, parsed: cells.Parsed, cause: str) -> pl.Series:
        self.faults.append((cause, parsed.unreadable))
        return parsed.values

    def _shown(self) -> pl.Series:
        """The shown ids, with a null at each position whose id is missing."""
        column = self._require_column(self.options.shown or "shown", "shown")
        if self.options.slate or self.options.position:
            return self.ids.parse_item_ids(column).reshape((self.height, 1)).arr.to_list()
        shown = self._checked(self.ids.parse_item_lists(column), "unreadable list")
        return _limited(shown, MAX_SLATE)

    def _parse_candidates(self) -> dict[str, pl.Series]:
        if (column := self._column("candidates")) is None:
            return {}
        candidates = self._checked(self.ids.parse_item_lists(column), "unreadable list")
        return {"candidates": _limited(_drop_missing_ids(candidates), MAX_CANDIDATES)}

    def _clicks(self, shown: pl.Series, slots: pl.Series) -> dict[str, pl.Series]:
        clicked = None if self.options.clicks else self._column("clicked")
        if clicked is not None:
            return self._clicks_from_ids(shown, clicked)
        if (column := self._column("clicks")) is None:
            column = self._require_column("clicked", "clicked, or --clicks for 0/1 flags")
        flags = self._checked(cells.flag_lists(column), "unreadable clicks")
        if flatten_lists(slots).has_nulls():
            flags, is_outside_slate = click_flags.drop_flags_of_missing_items(slots, flags)
            self.faults.append(("click outside the slate", is_outside_slate))
        given = flags.list.len().fill_null(0)
        wrong = (given > 0) & (given != shown.list.len())
        self.faults.append(("click flags do not match the slate", wrong))
        return {"clicks": flags.zip_with(given > 0, shown.list.eval(pl.element().is_null()))}

    def _clicks_from_ids(self, shown: pl.Series, column: pl.Series) -> dict[str, pl.Series]:
        clicked = self._checked(self.ids.split_lists(column), "unreadable clicks")
        is_scalar = not column.dtype.is_nested()
        whole_cells = cells.text(column) if is_scalar and not self.ids.encoding else None
        flags, is_outside_slate = click_flags.match_clicked_ids(
            shown, _drop_missing_ids(clicked), whole_cells
        )
        if not self.options.slate:
            self.faults.append(("click outside the slate", is_outside_slate))
            return {"clicks": flags}
        if is_scalar and is_outside_slate.any() and _holds_flags(column):
            raise InputError(f"column {column.name!r} holds flags; name it with --clicks")
        # The id may be that of another row of the slate, which `long_layout` checks.
        return {"clicks": flags, "has_other_click": is_outside_slate}

    def _outcomes(self) -> dict[str, pl.Series]:
        columns = {}
        if (column := self._column("reward")) is not None:
            parsed = cells.numbers(column, self.decimal)
            columns["reward"] = reward = self._checked(parsed, "unreadable reward")
            if len(wild := reward.filter(~(reward.abs() < LARGEST))):
                raise InputError(
                    f"column {column.name!r} holds the reward {wild[0]}; "
                    "leave the cell empty where a value is missing"
                )
        columns |= self._parse_probabilities()
        for role, cause in ("pending", "pending"), ("feedback_outage", "feedback outage"):
            if (column := self._column(role)) is not None:
                self.faults.append((cause, self._parse_flags(column)))
        for role, name in ("left", "left"), ("clicks_hidden", "hidden"):
            if (column := self._column(role)) is not None:
                columns[name] = self._parse_flags(column)
        return columns

    def _parse_flags(self, column: pl.Series) -> pl.Series:
        flags, is_unreadable = cells.flags(column)
        subject = f"values of column {column.name!r} that are not flags and count as missing"
        self.notes.add(subject, is_unreadable.sum())
        return flags

    def _parse_probabilities(self) -> dict[str, pl.Series]:
        column, log_column = self._column("probability"), self._column("log_probability")
        if column is None:
            if log_column is None:
                return {}
            column = log_column.clear(self.height)
        parsed = parse_probabilities(column, log_column, self.decimal)
        self.faults.append(("probability outside (0, 1]", parsed.is_invalid))
        columns = {"probability": parsed.probability}
        if parsed.log_probability.count():  # a large log does not carry a column of nulls
            columns["log_probability"] = parsed.log_probability
        return columns

    def _parse_keys(self, column: pl.Series) -> pl.Series:
        """Cached, so that a user column that is also a slate key is reported once."""
        if column.name not in self.parsed_keys:
            self.parsed_keys[column.name] = self.ids.parse_keys(column)
        return self.parsed_keys[column.name]

    def _identities(self) -> dict[str, pl.Series]:
        columns = {
            role: labelled(self._parse_keys(column))
            for role in ("user", "session", "event_id")
            if (column := self._column(role)) is not None
        }
        if (column := self._column("time")) is not None:
            parsed, month_first = times.seconds(column, self.options.time_format)
            if self.height and parsed.unreadable.all():
                raise InputError(
                    f"column {column.name!r} holds {column[0]!r}, which is no date-time or epoch "
                    "number that is known here; describe it with --time-format"
                )
            columns["time"] = self._checked(parsed, "unreadable time")
            if month_first is not None:
                columns["month_first"] = month_first
        if keys := [self._parse_keys(column) for column in self._listed("slate")]:
            columns["slate"] = pl.DataFrame(keys).hash_rows()
            keyless = pl.select(pl.all_horizontal(key.is_null() for key in keys)).to_series()
            self.faults.append(("no slate key", keyless))
            if (column := self._column("position")) is not None:
                columns["position"] = cells.numbers(column, self.decimal).values
                self.faults.append(("unreadable position", columns["position"].is_null()))
        elif self.options.position:
            raise InputError("--position needs --slate, the columns that group rows into a slate")
        return columns

    def _infer_features(
        self, side: str, columns: list[pl.Series], is_kept: pl.Series
    ) -> list[pl.Series]:
        """Dropped rows, such as a row of units, do not affect the types."""
        if not is_kept.all():
            columns = [column.zip_with(is_kept, column.clear(1)) for column in columns]
        return self.feature_parsers[side].parse_columns(columns, self.decimal)

    def _user_features(self, is_kept: pl.Series) -> list[pl.Series]:
        columns = self._listed("user_features")
        if columns and [column.name for column in columns] != ["user_features"]:
            return self._infer_features("user", columns, is_kept)
        column = self._column("user_features")
        return [] if column is None else json_features.from_objects(column)

    def _items(
        self, lists: dict[str, pl.Series], is_kept: pl.Series
    ) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
        """The distinct (id, features) of the batch, and its lists as rows of that table."""
        flat = {name: explode_ids(ids) for name, ids in lists.items()}
        described = self._described(flat["shown"], is_kept)
        plain_ids, indices = factorize_strings(pl.concat(each["id"] for each in flat.values()))
        if not self.ids.encoding and (plain_ids.str.len_chars() > MAX_ID_LENGTH).any():
            raise InputError(f"an item id is longer than the limit, {MAX_ID_LENGTH:,} characters")
        items = plain_ids.to_frame()
        if described is not None:
            described = described.with_columns(kind=described.drop("row").hash_rows())
            variants = described.unique("kind", keep="last", maintain_order=True)
            numbers = pl.int_range(items.height, items.height + variants.height, eager=True)
            described = described.select(
                "row", "id", variant=pl.col("kind").replace_strict(variants["kind"], numbers)
            ).unique(["row", "id"], keep="last")
            items = pl.concat([items, variants.drop("row", "kind")], how="diagonal")
        pointers = {}
        for name, each in flat.items():
            rows, indices = indices[: each.height], indices[each.height :]
            if described is not None:
                joined = each.join(described, on=["row", "id"], how="left", maintain_order="left")
                rows = joined["variant"].cast(pl.Int32).fill_null(rows)
            pointers[name] = build_list_column(rows, get_lengths(lists[name]))
        return items, pointers

    def _described(self, shown: pl.DataFrame, is_kept: pl.Series) -> pl.DataFrame | None:
        if self.options.item_features and self.options.items is None:
            if not self.options.slate:
                raise InputError("--item-features needs --items, or --slate and one row per item")
            features = self._infer_features("item", self._listed("item_features"), is_kept)
            described = shown.with_columns(each.gather(shown["row"]) for each in features)
        elif (column := self._column("item_features")) is not None:
            described = json_features.described_items(column)
        else:
            return None
        if not described.select(FEATURES).width:
            return None
        return described.filter(
            pl.any_horizontal(FEATURES.is_not_null()), pl.col("id").is_not_null()
        )


def _without_blank_rows(frame: pl.DataFrame) -> pl.DataFrame:
    if not frame.width or any(dtype != pl.String for dtype in frame.dtypes):
        return frame
    return frame.filter(pl.any_horizontal(pl.all().str.contains(r"\S")).fill_null(False))


def _limited(lists: pl.Series, limit: int) -> pl.Series:
    if (lists.list.len() > limit).any():
        longest = lists.list.len().max()
        raise InputError(
            f"column {lists.name!r} has a list of {longest:,} ids; the limit is {limit:,}"
        )
    return lists


def _drop_missing_ids(lists: pl.Series) -> pl.Series:
    return lists.list.drop_nulls() if flatten_lists(lists).has_nulls() else lists


def _holds_flags(column: pl.Series) -> bool:
    words = cells.replace_missing_and_nan(column).str.to_lowercase()
    return words.is_in(["0", "1", "0.0", "1.0", "true", "false"]).all()


def labelled(texts: pl.Series) -> pl.Series:
    distinct, rows = factorize_strings(texts)
    return pl.Series(labels(distinct.to_list())).gather(rows)
