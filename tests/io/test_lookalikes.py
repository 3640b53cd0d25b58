"""Files that would pass for another graph are read right, or refused with their cause."""

import csv
import io
import json
import pickle

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from mpgraph.dataset import TableDataset
from mpgraph.io import read_edges

RNG = np.random.default_rng(0)
EDGES = [[3, 4], [4, 5], [5, 3], [2, 3], [0, 2], [7, 1], [1, 6]]
GRAPH = nx.DiGraph([(u, v, {"weight": u + 2}) for u, v in EDGES])
MATRIX = nx.to_numpy_array(GRAPH, range(8))


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "edges.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        graph = read_edges(tmp_path / "edges.txt", **options)
        weights = graph.edge_feat["weight"][:, 0].tolist() if graph.edge_feat else None
        return graph.node_feat["id"][graph.edges].tolist(), weights

    return read


def lines(form):
    return "".join(form.format(i=i, u=u, v=v) + "\n" for i, (u, v) in enumerate(EDGES))


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def array(values, **options):
    return saved(lambda file: np.savetxt(file, values, **options))


def parquet(table):
    return saved(lambda file: pyarrow.parquet.write_table(pa.table(table), file))


REFUSED = {
    "adjacency matrix": [
        array(MATRIX),
        array(MATRIX > 0, fmt="%d", delimiter=","),
        array(MATRIX[:, :5], fmt="%d"),
        array(MATRIX, fmt="%d", header="0 1 2 3 4 5 6 7", comments=""),
        "0,1,1\n1,0,0\n1,0,0\n",
        "0 0\n1 0\n",
        "1,1\n0,1\n",
        array([[0, 2.5], [2.5, 0]]),
        "0 2 5\n1 0 0\n3 4 0\n",
        ";a;b;c\na;;0,5;\nb;;;2\nc;1;;\n",
        ",a,b,c\na,,x,\nb,,,x\nc,x,,\n",
        "5 0 3 0\n0 4 0 0\n1 0 0 2\n0 2 2 0\n3 3 0 0\n0 0 0 1\n",
        array(RNG.random((50, 4))),
        array(RNG.integers(1, 6, (300, 30)), fmt="%d", delimiter=","),
        "i1 i2 i3 i4\n" + array(RNG.integers(1, 6, (40, 4)), fmt="%d").decode(),
    ],
    "each node's neighbours": [
        array(RNG.integers(200, size=(200, 8)), fmt="%d"),
        array(RNG.integers(5000, size=(5000, 4))),
        array(np.c_[:200, RNG.integers(200, size=(200, 3))], fmt="%d"),
    ],
    "TGF": [
        "1 Ann\n2 Bob\n3 Cy\n#\n1 2\n2 3\n",
        "a Ann Lee\r\nb\r\n#\r\na b knows\r\n",
        "".join(f"{v} node{v}\n" for v in range(3000)) + "#\n" + lines("{u} {v}"),
    ],
    r"\[2, E\] array": [
        array(np.transpose(EDGES), fmt="%d"),
        array(np.transpose(EDGES[:4])),
        "3 1 2\n1 2 0\n",
        "source,3,4,5\ntarget,4,5,3\n",
        "ann,bob,cy\nbob,cy,ann\n",
        ",0,1,2,3\n0,3,4,5,2\n1,4,5,3,3\n",
    ],
    "line 1: .*'0', '1'.* could be a header": [
        "0,1\n" + lines("{u},{v}"),
        ",0,1\n" + lines("{i},{u},{v}"),
        "0\t1\t2\n" + lines("{u}\t{v}\t0.5"),
        "0,1\nann,bob\nbob,cy\n",
        "0,1\n0,1\n0,2\n1,2\n",
        "0,1\n101,205\n205,300\n",
        "0,1\n0,0\n0,8\n1,1\n8,0\n",
        "0\t1\n0\t0\n0\t8\n1\t1\n8\t0\n",
        "0,1\n1,2\n1,3\n2,3\n3,4\n",
        "0\t1\n1\t2\n1\t3\n2\t3\n3\t4\n",
        "0\t1\n0\t633\n0\t1862\n1\t652\n2\t332\n",
        "0,1\n0,2\n1,2\n2,0\n2,1\n",
        "0 1\n0 2\n1 2\n2 0\n2 1\n",
        "0 1\n" + lines("{u} {v}"),
    ],
    "'user', 'friend' could be a header": ["user,friend\n"],
    "'1', '2' could be a header": ["1,2\nann,bob\nbob,cy\n"],
    "'u', 'v' could be a header": ["u,v\nann,bob\nbob,cy\n" * 2],
    "adjacency list": [
        'node,neighbors\n0,"[1, 2]"\n1,[2]\n2,[]\n',
        "node,friends\n0,1;2\n1,2\n2,0;1\n",
        "source,target\nAnn Lee,Bo|Cy\nBo,Cy\nCy,Ann Lee|Bo\n",
        "4\t1\n1\t2,3\n2\t0,1\n3\t1\n",
        "node,next\n0,1 2\n1,2\n2,0 1 3\n",
    ],
    "head, relation, tail": [
        "Paris\tcapital_of\tFrance\nRome\tcapital_of\tItaly\nAda\tborn_in\tLondon\n",
        "".join(f"person{i}\t{['born_in', 'lives_in'][i % 2]}\tcity{i % 17}\n" for i in range(200)),
        lines("{u}\tknows\t1{v}"),
        "subject,predicate,object\n" + lines("{u},1,1{v}"),
        "h,r,t\n" + lines("{u},1,1{v}"),
        *(
            array(np.random.default_rng(0).integers([n, r, n], size=(rows, 3)), fmt="%d")
            for n, r, rows in [
                (14_541, 237, 200),
                (14_541, 237, 20_000),
                (135, 46, 5_000),
                (20, 3, 9),
            ]
        ),
    ],
    "may hold row numbers": [
        lines("{i},{u},{v}"),
        lines("{i} {u} {v} 0.5"),
        lines("e{i},n{u},n{v}"),
        '"user" "friend"\n' + lines('"{i}" {u} {v}'),
        "line,a,b\n" + lines("{i},1{u},10{v}"),
        "0,3,4\n1,4,5\n2,5,3\n3,2,3\n6,1,6\n",
    ],
    "NetworkX": [
        *(saved(lambda f, d=d: nx.write_edgelist(GRAPH, f, delimiter=d)) for d in " ,\t"),
        "1,2,{}\n" * 2000 + "3,4,{'weight': 2}\n",
        "source,target,data\n" + lines("{u},{v},{{'weight': 2}}"),
        lines('{u}\t{v}\t{{"weight": 2}}'),
    ],
    "tuples": [
        lines("({u}, {v})"),
        lines("('n{u}', 'n{v}'),"),
        lines("(np.int64({u}), np.int64({v}))"),
        "source,target\n" + lines("[{u}, {v}]"),
        f"edges = {EDGES}",
        str(np.array(EDGES)),
    ],
    "JSON": [
        lines('{{"source":{u},"target":{v}}}'),
        lines('{{"source":{u},"target":{v}}}').encode("utf-16"),
        json.dumps([{"source": u, "target": v} for u, v in EDGES], indent=2),
    ],
    "no single id": [lines("{u} {v}\t1"), lines("{u} -> 1{v}"), lines("<{u},{v}>")],
    "separator may be ',' or a space": ["ann bob 0,5\nbob cy 1,5\n"],
    "not two ends": ["target,weight\n" + lines("{v},{u}")],
    "header, units or a footer": [
        "source,target\n(id),(id)\n" + lines("{u},{v}"),
        lines("{u},{v}") + "from,to\n",
        ("u,v\n" + lines("{u},{v}")) * 2,
        ("u,v\n" + lines("{u},{v}") * 20) * 3,
        ("\ufeffu,v\n" + lines("{u},{v}")) * 2,
        lines("{u} {v}") + "(7 rows)\n",
    ],
    "two nodes": [
        "1.0E+01,20\n20,10\n",
        "1E+01,20\n20,10\n",
        "20,10\n\uff11\uff10,20\n",
        "3000;2\n2;3,000\n",
    ],
    "count the nodes and edges": [
        "8 7\n" + lines("{u} {v}"),
        "12 7\n" + lines("{u} {v}"),
        "4 3\n1 2\n2 3\n3 4\n",
    ],
    "looks like a rule": [
        "| source | target |\n|---|---|\n" + lines("| {u} | {v} |"),
        "| source | target |\n|:--|--:|\n" + lines("| n{u} | n{v} |"),
        "source,target\n-,-\n" + lines("{u},{v}"),
        "source target\n" + lines("n{u} n{v}") + "==== ====\n",
    ],
    "columns' types": ["source,target\nstring,string\n" + lines("n{u},n{v}")],
    "could be '(start|from|origin)', '.*' or '(u|sender)', ": [
        "u,v,start,end\n" + lines("{u},{v},199{i},200{i}"),
        "u,v,start,end\n" + lines("n{u},item{v},1,2"),
        "u,v,from,to\n" + lines("n{u},n{v},199{i}-01-01,"),
        "u,v,from,to\n" + lines("n{u},n{v},Mon,Fri"),
        "start,end,u,v\n" + lines("1,2,{u},{v}"),
        "from,to,u,v\n" + lines("09:0{i},10:00,n{u},item{v}"),
        "sender,receiver,origin,destination\n" + lines("{u},{v},Rome,Oslo"),
    ],
    "may hold times": [
        "valid_from,valid_to,u,v\n" + lines("199{u},199{v},{u},{v}"),
        "day,user,item\n" + lines("2020-01-1{u},n{v},10{i}"),
    ],
    "'user', 'friend', '.*' could be a header": [
        "user,friend,0\n" + lines("n{u},n{v},1"),
        "user,friend,0\n" + lines("n{u},{v},1"),
        ",user,friend,0\n" + lines("{i},n{u},n{v},1"),
        "user,friend,2019,2020\n" + lines("n{u},n{v},0.5,1.5"),
    ],
    "line 1: .* may be a header, but the rows have": [
        "target,source\n" + lines("{v},{u},0.5"),
        "target,source,weight\n" + lines("{v},{u}"),
        "user,friend\n" + lines("r{u},{u},{v}"),
        '"from" "to"\n' + lines('"{i}" "n{u}" "n{v}"'),
    ],
    "GML": [saved(lambda file: nx.write_gml(GRAPH, file))],
    "GraphML": [saved(lambda file: nx.write_graphml_xml(GRAPH, file))],
    "Pajek": [saved(lambda file: nx.write_pajek(GRAPH, file)), "% note\n*Vertices 2\n1 a\n2 b\n"],
    "DOT": ["digraph G {\n" + lines("{u} -> {v};") + "}"],
    "DIMACS": ["c note\np edge 8 7\n" + lines("e {u} {v}")],
    "xlsx": [b"PK\x03\x04\xff\xfe"],
    "NumPy file or a pickle": [saved(lambda file: np.save(file, MATRIX)), pickle.dumps(EDGES)],
    "not a Parquet table": [parquet({"a": [1]})[:-9], parquet({"a": [1], "b": [[2]]})],
    "row 2: 'target' is missing": [parquet({"source": [1, 2], "target": [2, None]})],
}


@pytest.mark.parametrize(
    "cause, number", [(cause, i) for cause, files in REFUSED.items() for i in range(len(files))]
)
def test_the_refusal_names_the_cause(read, cause, number):
    with pytest.raises(ValueError, match=cause):
        read(REFUSED[cause][number])


@pytest.mark.parametrize(
    "text",
    [
        "#,source,target\n" + lines("{i},{u},{v}"),
        "#\tuser\tfriend\n" + lines("{i}\t{u}\t{v}"),
        "No.,user,friend\n" + lines("{i},{u},{v}"),
        "# of calls,source,target\n" + lines("9{u},{u},{v}"),
        "#target,source\n" + lines("{v},{u}"),
        "# target source\n# made today\n\n" + lines("{v} {u}"),
        "# src dst time\n" + lines("{u} {v} 100{i}"),
        "# settings {'k': 2}\n" + lines("{u} {v} {{}}"),
        lines("{u},{v},a;b"),
        "to_user,from_user\n" + lines("{v},{u}"),
        "Target Name,Source Name\n" + lines("{v},{u}"),
        "userDST,userSRC\n" + lines("{v},{u}"),
        "# dst_idx src_idx\n" + lines("{v} {u}"),
        "target,source\n" + lines("{v},{u},"),
        "target,source,\n" + lines("{v},{u}"),
        "Friends,today\nu,v,kind\n" + lines("{u},{v},x"),
        "source_id,target_id,start,end\n" + lines("{u},{v},199{i},200{i}"),
        "sender,receiver,from,to\n" + lines("{u},{v},1/2/199{i},present"),
        "from,to,start,end\n" + lines("{u},{v},199{u},199{v}"),
        "kind,colour,from,to\n" + lines("x,red,{u},{v}"),
        "from_name,to_name,from,to\n" + lines("n{u},n{v},{u},{v}"),
        "from_end,to_start\n" + lines("{u},{v}"),
        parquet({"kind": ["x"] * 7, "dst": [v for _, v in EDGES], "src": [u for u, _ in EDGES]}),
    ],
    ids=range(23),
)
def test_the_right_columns_are_found(read, text):
    assert read(text) == (EDGES, None)


@pytest.mark.parametrize(
    "text, edges, weights",
    [
        ("0,1\n1,2\n2,0\n", [[0, 1], [1, 2], [2, 0]], None),
        ("0,1\n0,2\n1,0\n2,0\n", [[0, 1], [0, 2], [1, 0], [2, 0]], None),
        ("0 1\n1 0\n", [[0, 1], [1, 0]], None),
        ("0,1\n2,3\n", [[0, 1], [2, 3]], None),
        ("1,2\n2,3\n", [[1, 2], [2, 3]], None),
        ("1,70,5\n1,80,3\n2,70,4\n9,80,1\n", [[1, 70], [1, 80], [2, 70], [9, 80]], [5, 3, 4, 1]),
        ("ann,bob\nann,bob\n", [["ann", "bob"]] * 2, None),
        ("source,target\n1,Area 51\n2,Route 1\n", [["1", "Area 51"], ["2", "Route 1"]], None),
        ("a,p,y\na,q,y\nb,p,y\n", [["a", "p"], ["a", "q"], ["b", "p"]], None),
        ("ann,bob,1\nbob,cy,2\n", [["ann", "bob"], ["bob", "cy"]], [1, 2]),
        ("kind,tag,from,to\nx,a,1,2\ny,b,2,3\nx,a,3,4\n", [[1, 2], [2, 3], [3, 4]], None),
        ("My network\n1 2 .5\n2 3 2\n", [[1, 2], [2, 3]], [0.5, 2]),
        ("from,to,kind,year\n1,2,x,1999\n2,3,y,2000\n", [[1, 2], [2, 3]], None),
        ("from,to\nint,float\nfloat,complex\n", [["int", "float"], ["float", "complex"]], None),
        ("0 1\n0 9\n1 7\n", [[0, 1], [0, 9], [1, 7]], None),
        ("0,1,5\n1,2,3\n2,0,1\n", [[0, 1], [1, 2], [2, 0]], [5, 3, 1]),
        ("0 7 .5\n1 3 .5\n2 7 2.5\n", [[0, 7], [1, 3], [2, 7]], [0.5, 0.5, 2.5]),
        ("# dst src rating\n2 1 5\n3 2 4\n", [[1, 2], [2, 3]], [5, 4]),
        ("1|2|0,5\n2|3|1,5\n", [[1, 2], [2, 3]], [0.5, 1.5]),
        ("source target weight\nann bob 0,5\n", [["ann", "bob"]], [0.5]),
        ("Lee, A;Ray, B\nRay, B;Lee, A\n", [["Lee, A", "Ray, B"], ["Ray, B", "Lee, A"]], None),
        ("a|1|x,a|2|x\na|2|x,a|1|x\n", [["a|1|x", "a|2|x"], ["a|2|x", "a|1|x"]], None),
        ("(0, 0)\t(0, 1)\n(0, 1)\t(0, 0)\n", [["(0, 0)", "(0, 1)"], ["(0, 1)", "(0, 0)"]], None),
        ('source,target\n"a\nb",c\n', [["a\nb", "c"]], None),
        ("PAR1\tPAR2\nPAR2\tPAR3\n", [["PAR1", "PAR2"], ["PAR2", "PAR3"]], None),
        ('source,target\n%,a\n# x,y\n"# of us",#\n', [["%", "a"], ["# of us", "#"]], None),
    ],
)
def test_lists_that_only_resemble_something_else_load(read, text, edges, weights):
    assert read(text) == (edges, weights)


@pytest.mark.parametrize("separator", ", \t")
@pytest.mark.parametrize(
    "graph",
    [
        nx.karate_club_graph(),
        nx.path_graph(5),
        nx.cycle_graph(9),
        nx.star_graph(5),
        nx.petersen_graph(),
        nx.balanced_tree(2, 4),
        nx.barabasi_albert_graph(300, 2, seed=0),
        nx.watts_strogatz_graph(300, 4, 0.1, seed=0),
        nx.karate_club_graph().to_directed(),
    ],
    ids=range(9),
)
def test_a_first_edge_of_0_1_is_told_from_the_header_of_pandas(read, graph, separator):
    text = saved(lambda file: nx.write_edgelist(graph, file, delimiter=separator, data=False))
    assert read(text) == ([list(edge) for edge in graph.edges], None)
    with pytest.raises(ValueError, match="could be a header"):
        read(f"0{separator}1\n".encode() + text)


@pytest.mark.parametrize("form", ["%.18e", "%.1f", "%.2E"])
def test_ids_that_were_saved_as_floats_are_numbered_by_value(read, form):
    edges = [[10, 2], [2, 9], [9, 100]]
    assert read(array(edges, fmt=form)) == (edges, None)


@pytest.mark.parametrize("times", ["seconds", "steps", "days"])
@pytest.mark.parametrize("weights", [[1], [-1, 1], [1, 2, 3, 4, 5], [0.5, 20.25, 70]])
def test_lists_with_weights_and_times_load(read, times, weights):
    rng, rows = np.random.default_rng(0), 500
    edges, weights = rng.integers(2, 100, (rows, 2)), rng.choice(weights, rows)
    time = {
        "seconds": rng.integers(10**9, 2 * 10**9, rows),
        "steps": np.arange(rows),
        "days": rng.integers(100, size=rows),
    }[times]
    text = array(np.c_[edges, weights, time], fmt="%d %d %g %d")
    assert read(text) == (edges.tolist(), weights.tolist())


def test_a_lone_hash_among_edges_is_a_comment(read):
    assert read("1 2\n2 3\n3 1\n#\n1 3\n") == ([[1, 2], [2, 3], [3, 1], [1, 3]], None)


def test_the_caller_settles_a_doubt(read):
    assert read("0,1\n" + lines("{u},{v}"), header=True) == (EDGES, None)
    assert read("0,1\n" + lines("{u},{v}"), header=False) == ([[0, 1], *EDGES], None)
    assert read(lines("{i},{u},{v}"), source="column 2", target="column 3") == (EDGES, None)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "note",
    [
        "1,2,3\n4,5,6",
        "a\n# b\n% c",
        "a;b\n\nc;d",
        'a, "b"\r\n',
        "x, y\n" * 300,
        "x" * 140_000 + "\n",
    ],
    ids=range(6),
)
def test_line_breaks_in_cells(read, separator, note):
    file = io.StringIO()
    rows = [["source", "note\n(free)", "target"], *([u, note, v] for u, v in EDGES)]
    csv.writer(file, delimiter=separator).writerows(rows)
    assert read(file.getvalue()) == (EDGES, None)
    last = len(file.getvalue().splitlines()) + 1
    with pytest.raises(ValueError, match=f"line {last}: 'target' is missing"):
        read(file.getvalue() + f"1{separator}{separator}\n")


def test_an_open_quote_cannot_swallow_rows(read):
    for count in (2, 1_500_000):  # The second is longer than one of Arrow's blocks.
        with pytest.raises(ValueError, match="line 3: a quoted cell does not end"):
            read('source,target,note\n1,2,x\n2,3,"y\n' + "3,4,z\n" * count, progress=False)


def test_a_node_table_in_parquet(tmp_path):
    columns = {"age": [1.0, 3.0], "label": [7, 8], "train_mask": [True, False]}
    table = pa.table(columns | {"__index_level_0__": ["bob", "ann"]})
    table = table.replace_schema_metadata({"pandas": '{"index_columns": ["__index_level_0__"]}'})
    (tmp_path / "nodes").write_bytes(parquet(table))
    (tmp_path / "edges").write_bytes(parquet({"from": ["ann"], "to": ["bob"]}))
    data = TableDataset(tmp_path / "edges", tmp_path / "nodes", directed=True)
    assert (data.ids, data.class_names) == (["bob", "ann"], ["7", "8"])
    assert (data.features.tolist(), data.train_index.tolist()) == ([[-1], [1]], [0])
    assert data.graph.edges[0].tolist() == [1, 0]
