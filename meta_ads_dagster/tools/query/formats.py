"""A query's result as a table, CSV, JSON, Parquet or a workbook. Decimals keep every digit."""

from collections.abc import Callable, Collection, Iterable
from typing import IO

import msgspec
import polars as pl
import polars.selectors as cs
from rich.cells import cell_len

from meta_ads_dagster.lake.storage import scratch_folder
from meta_ads_dagster.tools.workbook import MOST_SHEET_ROWS, write_workbook
from meta_ads_dagster.wording import without_control_codes

Batches = Iterable[pl.DataFrame]

_MOST_TABLE_ROWS = 1000
_FORMULA = r"^([\t\r]|\s*[=+\-@])"
_JSON = msgspec.json.Encoder(decimal_format="number")


def table_text(frame: pl.DataFrame, numbers: Collection[str]) -> str:
    """The rows in aligned columns, with every cell in full and the `numbers` to the right."""
    texts = pl.concat([_header(frame), _flat(frame).cast(pl.String)]).fill_null("")

    def aligned(column: pl.Series) -> list[str]:
        """Pads the cells by hand, since rich's tables cut what is wider than the terminal."""
        title, *cells = (without_control_codes(cell).strip() for cell in column)
        width = max([cell_len(title) + 2, *map(cell_len, cells)])
        padded = ((" " * (width - cell_len(cell)), cell) for cell in (title, "-" * width, *cells))
        return [gap + cell if column.name in numbers else cell + gap for gap, cell in padded]

    return "\n".join("  ".join(row).rstrip() for row in zip(*map(aligned, texts), strict=True))


def write_table(batches: Batches, out: IO[bytes]) -> None:
    frame = _first(batches, _MOST_TABLE_ROWS + 1)
    text = table_text(frame.head(_MOST_TABLE_ROWS), frame.select(cs.numeric()).columns)
    if frame.height > _MOST_TABLE_ROWS:
        text += f"\nThese are the first {_MOST_TABLE_ROWS:,} rows. --format csv gives all."
    out.write(f"{text}\n".encode())


def write_csv(batches: Batches, out: IO[bytes]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    for number, batch in enumerate(batches):
        for frame in (batch,) if number else (_header(batch), batch):
            safe = _flat(frame).with_columns(cs.string().str.replace(_FORMULA, "'$1"))
            out.write(safe.write_csv(include_header=False).encode())


def write_json(batches: Batches, out: IO[bytes]) -> None:
    """Writes an array with an object for each row."""
    separator = b"\n"
    out.write(b"[")
    for batch in batches:
        for row in batch.with_columns(cs.binary().bin.encode("hex")).iter_rows(named=True):
            out.write(separator + _JSON.encode(row))
            separator = b",\n"
    out.write(b"\n]\n")


def write_parquet(batches: Batches, out: IO[bytes]) -> None:
    """Polars cannot add to a Parquet file, so the batches wait on disk."""
    with scratch_folder() as folder:
        parts = []
        for number, batch in enumerate(batches):
            batch.write_ipc(part := folder / str(number), compression="lz4")
            parts.append(part)
        pl.scan_ipc(parts, glob=False).sink_parquet(out)


def write_xlsx(batches: Batches, out: IO[bytes]) -> None:
    frame = _first(batches, MOST_SHEET_ROWS + 1)
    write_workbook({"Query": _flat(frame, keep=cs.date() | cs.datetime())}, out)


WRITERS: dict[str, Callable[[Batches, IO[bytes]], None]] = {
    "table": write_table,
    "csv": write_csv,
    "json": write_json,
    "parquet": write_parquet,
    "xlsx": write_xlsx,
}


def _first(batches: Batches, rows: int) -> pl.DataFrame:
    kept = []
    for batch in batches:
        kept.append(batch)
        if sum(map(len, kept)) >= rows:
            break
    return pl.concat(kept).head(rows)


def _header(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame({name: [name] for name in frame.columns})


def _flat(frame: pl.DataFrame, keep: cs.Selector | None = None) -> pl.DataFrame:
    """Makes text of an enum, JSON of a list or struct, hex of bytes and ISO 8601 of a time."""
    nested = (
        pl.Series(c.name, [v if v is None else _JSON.encode(v).decode() for v in c.to_list()])
        for c in frame
        if c.dtype.is_nested()
    )
    return frame.with_columns(
        *(column.cast(pl.String) for column in nested),
        (cs.categorical() | cs.enum()).cast(pl.String),
        cs.binary().bin.encode("hex"),
        (cs.temporal() - (cs.empty() if keep is None else keep)).dt.to_string("iso:strict"),
    )
