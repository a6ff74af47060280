"""One Parquet file of results: its name, the index in its footer, and its row groups.

A file never changes. It is named `GENERATION-UUID-CHECKSUM.parquet`, where the generation counts
how often its rows have been rewritten.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from simstudy.infer.outcome import cut
from simstudy.store.atomic import drafting
from simstudy.store.columns import NUMBERS, Columns, Rows, to_table
from simstudy.store.manifest import FORMAT, Slot
from simstudy.store.spans import overlap

NAME = re.compile(r"(?P<generation>\d+)-[0-9a-f]{32}-(?P<checksum>[0-9a-f]{16})\.parquet")
# Readers and writers hold only a few row groups at a time.
GROUP_ROWS = 1 << 16
FILE_ROWS = 1 << 19


class DamagedError(Exception):
    """The file is not as it was written."""


class Piece(NamedTuple):
    """Consecutive replications of one slot, from a row of one row group on."""

    file: "File"
    slot: Slot
    span: range
    terms: tuple[str, ...]
    group: int
    row: int

    @property
    def size(self) -> int:
        return len(self.span) * len(self.terms)

    def within(self, span: range) -> "Piece":
        if (span := overlap(span, self.span)) == self.span:
            return self
        skipped = (span.start - self.span.start) * len(self.terms)
        return self._replace(span=span, row=self.row + skipped)


@dataclass(eq=False)
class File:
    path: Path
    pieces: list[Piece] = field(default_factory=list)
    verified: bool = False

    @property
    def place(self) -> str:
        return self.path.parts[-2]

    @property
    def generation(self) -> int:
        return int(self.path.name.partition("-")[0])

    @property
    def rank(self) -> tuple[int, str]:
        """Of two copies of a row, every process keeps the one in the file of lower rank."""
        return -self.generation, self.path.name

    @property
    def rows(self) -> int:
        return sum(piece.size for piece in self.pieces)

    def verify(self) -> None:
        if not (self.verified or self.path.stem.endswith(_checksum(self.path))):
            raise DamagedError
        self.verified = True

    def read_group(self, group: int) -> Columns:
        self.verify()
        with pq.ParquetFile(self.path, read_dictionary=["status", "reason"]) as file:
            return Columns(file.read_row_group(group, list(Columns.NAMES), use_threads=False))


def open_file(path: Path) -> File:
    """Read a file's index."""
    if not NAME.fullmatch(path.name):
        raise DamagedError
    file = File(path)
    try:
        index = json.loads(pq.read_metadata(path).metadata[b"simstudy"])
        terms = [tuple(names) for names in index["terms"]]
        file.pieces = [
            Piece(file, Slot(*slot), range(start, stop), terms[names], group, row)
            for slot, start, stop, names, group, row in index["pieces"]
        ]
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as error:
        # Only the checksum tells a damaged file from a file system that is failing.
        file.verify()
        raise OSError(f"cannot read {path}: {error}") from error
    return file


def write_file(folder: Path, parts: Iterable[Rows], generation: int = 0) -> File:
    """Write parts that have the same factors as one new file, a row group at a time."""
    file = File(folder / f"{generation}-{uuid.uuid4().hex}")
    with drafting(file.path) as draft:
        with ExitStack() as stack:
            for group, members in enumerate(row_groups(parts)):
                table, row = to_table(members), 0
                if not group:
                    sink = stack.enter_context(pa.OSFile(str(draft), "wb"))
                    writer = stack.enter_context(_writer(sink, table.schema))
                writer.write_table(table)
                for part in members:
                    terms = part.outcome.terms
                    file.pieces.append(Piece(file, part.slot, part.span, terms, group, row))
                    row += part.size
            writer.add_key_value_metadata({"simstudy": _index(file.pieces)})
        file.path = draft.replace(f"{file.path}-{_checksum(draft)}.parquet")
    return file


def _checksum(path: Path) -> str:
    with path.open("rb", buffering=0) as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()


def row_groups(parts: Iterable[Rows]) -> Iterator[list[Rows]]:
    members: list[Rows] = []
    size = 0
    for part in parts:
        step = max(1, GROUP_ROWS // len(part.outcome.terms))
        for at in range(0, len(part.span), step):
            member = Rows(part.slot, part.start + at, cut(part.outcome, at, at + step))
            if members and size + member.size > GROUP_ROWS:
                yield members
                members, size = [], 0
            members.append(member)
            size += member.size
    if members:
        yield members


def _writer(sink: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    # Estimates are random digits: compression and statistics would cost more than cheap fits do.
    return pq.ParquetWriter(
        sink,
        schema,
        compression="none",
        use_dictionary=[name for name in schema.names if name not in (*NUMBERS, "replication")],
        column_encoding={"replication": "DELTA_BINARY_PACKED"},
        write_statistics=False,
        write_batch_size=GROUP_ROWS,
        store_schema=False,
    )


def _index(pieces: list[Piece]) -> str:
    terms: dict[tuple[str, ...], int] = {}
    listed = [
        [slot, span.start, span.stop, terms.setdefault(names, len(terms)), group, row]
        for _, slot, span, names, group, row in pieces
    ]
    return json.dumps({"format": FORMAT, "pieces": listed, "terms": list(terms)})
