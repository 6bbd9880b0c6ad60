"""``gpu-suite export``: a store's frames as CSV or Parquet."""

import argparse
import io
import re
import sys
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gpu_suite.commands.common import add_store, open_store, positive, print_problems
from gpu_suite.errors import BadInput
from gpu_suite.files import replace_file
from gpu_suite.history.frames import ROW_FRAMES, load
from gpu_suite.model.text import inert

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # spreadsheets take the wide forms too


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "frame",
        nargs="?",
        default="tests",
        choices=("runs", *ROW_FRAMES),
        help="the frame to write (default: tests)",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="where to (default: standard output)"
    )
    parser.add_argument(
        "--format",
        choices=("csv", "parquet"),
        help="default: parquet for a FILE that ends in .parquet, else csv",
    )
    parser.add_argument("--last", type=positive, metavar="N", help="only the latest N runs")
    add_store(parser)


def run(args: argparse.Namespace) -> int:
    by_name = args.output is not None and args.output.suffix.lower() in (".parquet", ".pq")
    parquet = args.format == "parquet" if args.format else by_name
    if parquet and args.output is None:
        raise BadInput("Parquet is not text: give --output FILE")
    others: dict[str, list[str]] = {name: [] for name in ROW_FRAMES if name != args.frame}
    frames = load(open_store(args, required=True), last=args.last, columns=others, warn=False)
    print_problems(frames.problems)
    table = frames.table(args.frame)
    try:
        if args.output is None:
            _write_csv(table, sys.stdout.buffer)
            return 0
        content = io.BytesIO()
        if parquet:
            pq.write_table(table, content, compression="zstd")
        else:
            _write_csv(table, content)
        args.output.parent.mkdir(parents=True, exist_ok=True)
        replace_file(args.output, content.getvalue())
    except BrokenPipeError:
        raise
    except OSError as error:
        place = args.output or "standard output"
        raise BadInput(f"cannot write {place}: {error.strerror or error}") from error
    return 0


def _write_csv(table: pa.Table, file: BinaryIO) -> None:
    with pyarrow.csv.CSVWriter(file, table.schema) as writer:
        for batch in table.to_batches():
            writer.write(pa.record_batch(list(map(_defused, batch.columns)), schema=table.schema))


def _defused(column: pa.Array) -> pa.Array:
    """A row stays one line, and no cell is a formula to a spreadsheet."""
    if column.type != pa.string():
        return column
    coded = pc.dictionary_encode(column)
    cells = [inert(text) for text in coded.dictionary.to_pylist()]
    cells = ["'" + cell if _FORMULA.match(cell) else cell for cell in cells]
    return pa.array(cells, pa.string()).take(coded.indices)
