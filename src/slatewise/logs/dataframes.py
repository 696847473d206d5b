"""Convert pandas frames, Arrow tables and JSON values to Polars."""

from typing import Any

import msgspec
import numpy as np
import polars as pl

from slatewise.errors import InputError


def convert_to_polars(frame: Any) -> pl.LazyFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index()
        return pl.LazyFrame([_convert_pandas_column(str(n), column) for n, column in frame.items()])
    if hasattr(frame, "__arrow_c_stream__"):
        return pl.DataFrame(frame).lazy()
    raise InputError(
        f"expected a path, a Polars or pandas frame or an Arrow table, not {type(frame).__name__}"
    )


def _convert_pandas_column(name: str, column: Any) -> pl.Series:
    """`pl.from_pandas` needs pyarrow for extension dtypes, so those are converted here."""
    if getattr(column.dtype, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    if column.dtype.kind in "biuf" and not isinstance(column.dtype, np.dtype):
        values = column.to_numpy(getattr(column.dtype, "numpy_dtype", None), na_value=0)
        return pl.Series(name, values).set(pl.Series(column.isna().to_numpy()), None)
    if column.dtype.kind not in "OSUV":
        return pl.from_pandas(column).alias(name)  # pyright: ignore[reportReturnType]
    objects = column.astype(object).where(column.notna(), None)
    if isinstance(next((value for value in objects if value is not None), None), bytes):
        return pl.Series(name, objects.to_list(), pl.Binary, strict=False)
    # Python objects may mix types, as JSON values may.
    encode = msgspec.json.Encoder(enc_hook=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    return convert_json_values(name, [encode.encode(value) for value in objects])


def convert_json_values(name: str, values: list[Any]) -> pl.Series:
    """Encoded JSON values as a CSV file would hold them: strings unquoted, the rest as written."""
    joined = b"\0".join([b"null" if value is None else value for value in values]).decode()
    text = pl.Series(name, [joined]).str.split("\0").explode().head(len(values))
    cell = pl.first()
    unquoted = pl.when(cell.str.starts_with('"')).then(cell).str.json_decode(pl.String)
    return text.to_frame().select(unquoted.fill_null(pl.when(cell != "null").then(cell)))[name]
