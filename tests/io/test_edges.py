import gzip

import numpy as np
import pytest

from mpgraph.io import read_edges

PAIRS = [[10, 20], [20, 3000], [3000, 10]]
BODY = "10,20\n20,3000\n3000,10\n"
CLEAN = "source,target\n" + BODY


@pytest.fixture
def read(tmp_path):
    def read(text, name="edges.csv", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_edges(path, **options)

    return read


def pairs(graph):
    return graph.node_feat["id"][graph.edges].tolist()


UNTIDY = {
    "clean": CLEAN,
    "no header": BODY,
    "other names": "Absender,Empfänger\n" + BODY,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "  10    20\n  20\t3000 \n3000    10",
    "spaces after commas": CLEAN.replace(",", ", "),
    "quoted": '"source", "target"\n"10", "20"\n"20", "3000"\n"3000", "10"\n',
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "bom without header": "\ufeff" + BODY,
    "utf-16": CLEAN.encode("utf-16"),
    "snap": "# A graph, with 3 edges\n# From\tTo\n" + BODY.replace(",", "\t"),
    "snap with crlf": "#\r\n# FromNodeId\tToNodeId\r\n10\t20\r\n#\r\n20\t3000\r\n3000\t10\r\n",
    "aligned with cr": "# a graph\r 10  20 \r# a note\r 20 3000\r3000 10 \r",
    "thousands": CLEAN.replace(",", ";").replace("3000", "3,000"),
    "comments inside": "% top\n10,20\n# a, b\n#5,6\n20,3000\n#remark\n3000,10\n# end",
    "header in a comment": "#from,to\n" + BODY,
    "blank rows": "\n\nsource,target\n\n10,20\n  \n,\n20,3000\n3000,10\n,\n,,\n\n",
    "title": "My network\n\n" + CLEAN,
    "title without header": "My network\n" + BODY,
    "padded title": "My network,\n,\na,b\n" + BODY,
    "two-word title": "Edge list\nfoo bar\n" + BODY.replace(",", " "),
    "export details": "Exported,2024-01-01\nRows,3\n\n" + CLEAN,
    "excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "columns reversed": "To,From\n20,10\n3000,20\n10,3000\n",
    "row numbers": ",a,b\n0,10,20\n1,20,3000\n2,3000,10\n",
    "other columns": "kind,dst,year,src\nx,20,1999,10\ny,3000,2000,20\nx,10,2001,3000\n",
}


@pytest.mark.parametrize("form", UNTIDY)
def test_untidy_forms_give_the_same_graph(read, form):
    graph = read(UNTIDY[form])
    assert pairs(graph) == PAIRS
    assert graph.node_feat["id"].tolist() == [10, 20, 3000]
    assert not graph.edge_feat


def test_gzip(read):
    packed = gzip.compress(CLEAN.encode())
    assert pairs(read(packed, "edges.csv.gz")) == PAIRS
    with pytest.raises(ValueError, match="not a whole gzip file"):
        read(packed[:-9], "edges.csv.gz")


@pytest.mark.parametrize(
    "rows",
    [
        [["007", "7"], ["7", "07"]],
        [["NA", "null"], ["nan", "NA"]],
        [["0x1F", "31"], ["+5", "5"], ["-0", "0"], ["1e3", "1000"]],
        [[1234567890123456789, 1234567890123456788], [-5, 0]],
        [["9999999999999999999", "9999999999999999998"]],
        [["北京", "Москва"], ["Москва", "القاهرة"]],
        [["#python", "#numpy"], ["#numpy", "50%"]],
        [["New York", "Los Angeles"], ["Los Angeles", "San José"]],
        [["1.0", "1.1"], ["1.1", "1.10"], ["2.0", "2.00"]],
        [["u1", "u2"], ["u3", "u4"]],
        [[0, 2], [2, 1], [1, 0], [0, 2]],
        [[1, 4], [4, 4], [4, 1]],
    ],
)
@pytest.mark.parametrize("header", ["", "source,target\n"])
def test_ids_stay_what_they_are(read, rows, header):
    assert pairs(read(header + "".join(f"{u},{v}\n" for u, v in rows))) == rows


def test_one_padded_id_far_down_makes_all_ids_text(read):
    graph = read("1,2\n" * 1_200_000 + "01,2\n")
    assert graph.node_feat["id"].tolist() == ["01", "1", "2"]
    assert graph.edges[[0, -1]].tolist() == [[1, 2], [0, 2]]


def test_progress_shows_for_large_files_only(read, capsys):
    read(CLEAN)
    assert not capsys.readouterr().err
    graph = read("987654321,123456789\n" * 600_000 + "123456789,5\n")
    assert graph.edges[[0, -1]].tolist() == [[2, 1], [1, 0]]
    assert "reading edges.csv: step 3 of 3" in capsys.readouterr().err


def test_both_encodings_of_an_accent_are_one_node(read):
    assert read("source,target\nZo\u00eb,Bob\nBob,Zoe\u0308\n").edges.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    "text, options",
    [
        ("1,2,0.5\n2,3,2\n", {}),
        ("1;2;0,5\n2;3;2\n", {}),
        ("Weight,source,target\n5e-1,1,2\n2,2,3\n", {}),
        ("n,b,a\n0.5,2,1\n2,3,2\n", {"source": "a", "target": "b", "weight": "n"}),
    ],
)
def test_weights(read, text, options):
    graph = read(text, **options)
    assert pairs(graph) == [[1, 2], [2, 3]]
    assert graph.edge_feat["weight"].tolist() == [[0.5], [2]]
    assert graph.edge_feat["weight"].dtype == np.float32
    assert not read(text, **options | {"weight": False}).edge_feat


def test_a_first_row_that_may_be_a_header_is_not_guessed(read):
    text = "ann,bob\ncid,dan\n"
    with pytest.raises(ValueError, match="line 1: 'ann', 'bob' could be a header or an edge"):
        read(text)
    assert read(text, header=False).num_edges == 2
    assert pairs(read(text, header=True)) == [["cid", "dan"]]


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "no rows"),
        ("source,target\n", "no rows below it"),
        ("1\n2\n", "one column"),
        ("# note\n1,2\n\n3\n4,5\n", "line 4: the table has 2 columns but this row has 1"),
        ("1,2,3\n4,5\n6,7\n", "line 1: the table has 2 columns but this row has 3"),
        (",2\n4,5\n6,7\n", "line 1: 'column 1' is missing"),
        ("1,\n4,5\n6,7\n", "line 1: 'column 2' is missing"),
        ("Title\n\nsource,target\n1,2\n# a, b\n,\n3,\n", "line 7: 'target'"),
        ('source,target\n"a\nb",c\nd,\n', "line 4: 'target'"),
        ('1,2\n3,"4\n5,6\n', "line 2: a quoted cell does not end"),
        ("1,2,1\n2,3,nan\n", "line 2: 'column 3' is 'nan'"),
        ("1,2,1\n2,3,1e39\n", "line 2: 'column 3' is '1e39'"),
        ("1;2;1,234\n2;3;5\n", "line 1: 'column 3' is '1,234'"),
        ("1;2;1,5\n2;3;2,5\n3;4;1.234\n", "line 3: 'column 3' is '1.234'"),
        (CLEAN + CLEAN, "line 5: .* not a header"),
        (CLEAN + "Total,3030\n", "line 5: 'Total' looks like a row of totals"),
        ("1,2\n2.0,3\n", "line 2: 'column 1' is '2.0'.* two nodes"),
        ("source,target\nK\xf6ln,Bonn\n".encode("latin1"), "line 2: this is not UTF-8"),
    ],
)
def test_errors_name_the_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_named_column_must_exist(read):
    with pytest.raises(ValueError, match="no column 'w'; its columns are 'source', 'target'"):
        read(CLEAN, weight="w")


@pytest.mark.parametrize(
    "file, nodes, edges",
    [
        ("blogcatalog/edges.csv", 10_312, 333_983),
        ("snap/ca-AstroPh.txt", 18_772, 396_160),
        ("linqs/cora.cites", 2_708, 5_429),
    ],
)
def test_public_files_load_as_they_are(datasets, file, nodes, edges):
    graph = read_edges(datasets / file)
    assert (graph.num_nodes, graph.num_edges) == (nodes, edges)
    expected = np.loadtxt(datasets / file, np.int64, delimiter="," if "csv" in file else None)
    np.testing.assert_array_equal(graph.node_feat["id"][graph.edges], expected)


@pytest.mark.parametrize(
    "text, message",
    [
        ("id,friend_id,since\n1,2,2019\n2,3,2020\n3,1,2020\n", "or 'id', 'friend_id'"),
        (
            "id,friend,time\n" + "".join(f"{i % 30},{i % 40},{1000 + i}\n" for i in range(99)),
            "or 'id', 'friend'",
        ),
        ("year,user,friend\n2020,1,2\n2021,2,3\n2021,3,1\n", "or 'user', 'friend'"),
        ("ann,knows,bob\nbob,knows,cy\ncy,likes,ann\n", "or 'column 1', 'column 3'"),
        ("%%MatrixMarket matrix coordinate real general\n3 3 1\n1 2 .5\n", "Matrix Market"),
        ("0 1 {'weight': 4}\n0 2 {'weight': 5}\n", "write_weighted_edgelist"),
        ("source,target\n1,2 # checked\n2,3\n", "line 2: .* not a comment"),
    ],
)
def test_files_that_would_give_another_graph_are_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_columns_that_share_a_few_values_do_not_rival_the_ends(read):
    text = "user,film,seen,liked\n1,70,y,n\n2,80,n,y\n3,90,y,y\n"
    assert pairs(read(text)) == [[1, 70], [2, 80], [3, 90]]
