"""Opens a file as a table, whether text or Parquet, and names the formats that are not read."""

import gzip
import re
import zlib
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from os import PathLike
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpgraph.io.delimited import read_delimited
from mpgraph.io.table import Table

AS_CSV = "Save the table as CSV in UTF-8, or as Parquet."
FROM_NETWORKX = "Read it with NetworkX, and pass the graph to mp.Graph.from_networkx."
TGF_MARK = re.compile(rb"\n#[ \t]*\r?\n")
OTHER_FORMATS = [  # How the file begins, below any comments; what it is; what to do.
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0", "an xlsx or xls workbook, or a ZIP archive", AS_CSV),
    (rb"\x93NUMPY|\x80[\x02-\x05]", "a NumPy file or a pickle", "Pass its edges to mp.Graph."),
    (rb"%%MatrixMarket", "a Matrix Market file", "Use mp.Graph.from_scipy(scipy.io.mmread(path))."),
    (rb"<(\?xml|graphml|gexf|html|!doctype)", "XML or HTML, as GraphML is", FROM_NETWORKX),
    (rb"((creator|version) .*\n)*graph\s+\[", "a GML file", FROM_NETWORKX),
    (rb"\*(vertices|network|arcs|edges)\s", "a Pajek file", FROM_NETWORKX),
    (rb"(strict )?(di)?graph\b.*\s*\{", "a Graphviz DOT file", FROM_NETWORKX),
    (rb"(c\b.*\n)*p (edge|col|sp|max|min) \d+ \d+", "a DIMACS file", AS_CSV),
    (rb"(\[\s*)?\{\s*[\"']", "JSON or JSON lines", AS_CSV),
    (
        rb"""([^"\n]*\n)?(\w+ = |tensor|array)?[(\[{][(\[\s]*"""  # Any header, then brackets,
        rb"""(np\.|[-\d.]+[, ]|\w+,|'.*',|".*",)"""  # a first value,
        rb"[^\t\n]*$",  # and no tab, which would make an id of the tuple.
        "a print of tuples, lists or an array",
        AS_CSV,
    ),
    (
        rb"(.*\{\}\r?\n)*[^#%\s].*[ \t,;|]\"?\{'",
        "a list with NetworkX's attribute dictionaries",
        "Write it with nx.write_weighted_edgelist, or with nx.write_edgelist(..., data=False).",
    ),
]


def read_table(path: str | PathLike, lone_column: str | None = None) -> Table:
    """The table in `path`. It has two columns or more, unless its header is just `lone_column`."""
    path = Path(path)
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error}).") from None
    if re.match(rb"PAR1[\x00-\x08\x0e-\x1f]", data):  # "PAR1" alone is also a gene's name.
        return read_parquet(path, data)
    head = data[:10_000].replace(b"\0", b"").lstrip(BOM_UTF8 + BOM_UTF16_LE)
    for start, name, advice in OTHER_FORMATS:
        if re.match(rb"([#%].*\n|\s)*?(?:" + start + b")", head, re.IGNORECASE | re.MULTILINE):
            raise ValueError(f"{path} is {name}, which mpgraph does not read. {advice}")
    text = as_utf8(path, data)
    if is_tgf(text):
        raise ValueError(
            f"{path} is a TGF file, which mpgraph does not read: it lists nodes above its line "
            "'#'. Save the edges below that line as a file of their own."
        )
    return read_delimited(path, text, lone_column)


def is_tgf(text: bytes) -> bool:
    """Whether a lone # divides rows of a node and its label from edges between those nodes."""
    # Stopping at the last # spares a search through all of a large file.
    mark = TGF_MARK.search(text, 0, text.rfind(b"#") + 100)
    if not mark:
        return False
    nodes = [row for line in text[: mark.start()].splitlines() if (row := line.split())]
    edges = [row for line in text[mark.end() :].split(b"\n", 100)[:100] if (row := line.split())]
    ids = {row[0] for row in nodes}
    are_edges = 2 * sum(row[1] in ids for row in nodes if row[1:2] not in ([], row[:1])) > len(ids)
    are_known = all(len(row) > 1 and ids.issuperset(row[:2]) for row in edges)
    return len(ids) == len(nodes) and not are_edges and bool(edges) and are_known


def as_utf8(path: Path, data: bytes) -> bytes:
    """The text without byte-order marks, of which joined files have several."""
    encoding = "utf-16" if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data if data.isascii() else data.decode(encoding).replace("\n\ufeff", "\n").encode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8 text. {AS_CSV}") from None
    if b"\0" in text:
        line = text.count(b"\n", 0, text.index(b"\0")) + 1
        raise ValueError(f"{path}, line {line}: a NUL byte, so this is not plain text. {AS_CSV}")
    return text


def read_parquet(path: Path, data: bytes) -> Table:
    """The cells become text, so that they mean what they would in a CSV file."""
    import pyarrow.parquet

    try:
        stored = pyarrow.parquet.ParquetFile(pa.scalar(data, pa.large_binary()).as_buffer()).read()
        # pandas stores its index last, but shows it first.
        index = (stored.schema.pandas_metadata or {}).get("index_columns", [])
        fields = sorted(zip(stored.column_names, stored.columns), key=lambda f: f[0] not in index)
        cells = [column.cast(pa.string()).fill_null("") for _, column in fields]
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a Parquet table of single values: {error}") from None
    names = ["" if name.startswith("__index_level_") else name for name, _ in fields]
    columns = [pc.utf8_trim_whitespace(column) for column in cells]
    return Table(path, columns, names, np.arange(len(stored)) + 1, has_header=True, unit="row")
