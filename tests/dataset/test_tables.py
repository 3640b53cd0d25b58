import numpy as np
import pytest
import scipy.sparse

from mpgraph.dataset import TableDataset
from mpgraph.dataset.split import stratified_split

EDGES = "source,target\n007,7\n7,NA\n"
NODES = "id,age,city,label\n007,10,Köln,b\n7,10,Rome,a\nNA,30,Köln,\nx,30,Rome,b\n"
FEATURES = [[-1, 1, 0], [-1, 0, 1], [1, 1, 0], [1, 0, 1]]


@pytest.fixture
def load(tmp_path):
    def load(nodes=NODES, edges=EDGES, **options):
        (tmp_path / "nodes.csv").write_bytes(nodes.encode())
        (tmp_path / "edges.csv").write_bytes(edges.encode())
        return TableDataset(tmp_path / "edges.csv", tmp_path / "nodes.csv", **options)

    return load


@pytest.mark.parametrize(
    "nodes",
    [
        NODES,
        "\ufeffPeople\r\n\r\n" + NODES.replace(",", ";").replace("\n", "\r\n"),
        "People,,,\n,about,about,\n" + NODES + ",,,\n",
        NODES.replace("id,age,city,label", "ID, Age, City, Label"),
        NODES.replace("Köln,\n", "Ko\u0308ln,\n"),
        "label,city,age,id\nb,Köln,10,007\na,Rome,10,7\n,Köln,30,NA\nb,Rome,30,x\n",
        ",id,age,city,label\n0,007,10,Köln,b\n1,7,10,Rome,a\n2,NA,30,Köln,\n3,x,30,Rome,b\n",
        "id;age;city;label\n007;0,5;Köln;b\n7;0,5;Rome;a\nNA;1,5;Köln;\nx;1,5;Rome;b\n",
    ],
)
def test_untidy_node_tables_give_the_same_data(load, nodes):
    data = load(nodes)
    assert data.ids == ["007", "7", "NA", "x"]
    assert (data.y.tolist(), data.class_names) == ([1, 0, -1, 1], ["a", "b"])
    assert data.features.tolist() == FEATURES
    assert not data.notes


def test_edges_are_two_way_with_loops_unless_directed(load):
    loops = [[node, node] for node in range(4)]
    assert load(directed=True).graph.edges.tolist() == [[0, 1], [1, 2], *loops]
    assert load().graph.edges.tolist() == [[0, 1], [1, 2], [1, 0], [2, 1], *loops]


def test_the_node_table_settles_whether_edges_have_a_header(load):
    assert load(edges="fan,idol\nx,NA\n", directed=True).graph.edges[0].tolist() == [3, 2]
    assert load(edges="x,NA\n7,7\n", directed=True).graph.edges[0].tolist() == [3, 2]


def test_loops_weigh_as_much_as_the_mean_edge(load):
    graph = load(edges="007,7,100\n7,NA,300\n").graph
    assert graph.edge_feat["weight"][:, 0].tolist() == [0.5, 1.5, 0.5, 1.5, 1, 1, 1, 1]


def test_summary(load):
    assert load().summary == {
        "nodes": "4, ids from column 'id'",
        "edges": "2, from 'source' to 'target', no weights",
        "direction": "made two-way, with self-loops: 8 edges in all",
        "features": "3, from the columns: 1 numeric ('age'); 1 categorical ('city')",
        "classes": "2: 'a', 'b'",
        "split": "3 train, 0 validation, 0 test (stratified, seed 0); 1 without a label",
    }


def test_choosing_columns(load):
    assert load(ignore=["age"]).features.tolist() == [row[1:] for row in FEATURES]
    assert load(categorical=["age"], ignore=["city"]).features[:, 0].tolist() == [1, 1, 0, 0]
    assert load(ignore=["age", "city"]).features.tolist() == np.eye(4).tolist()


def test_mostly_zero_columns_stay_sparse(load):
    rows = "".join(f"{i},{4 * (i == 3)},{'ab'[i % 2]}\n" for i in range(20))
    data = load("id,count,label\n" + rows, "0,1\n")
    assert scipy.sparse.issparse(data.features)
    assert (data.features.nnz, data.features[3, 0]) == (1, 1)


def test_notes(load):
    data = load("id,name,label\n007,Ann,cat\n7,Bob,Cat\nNA,Cy,dog\n")
    assert data.notes == [
        "in column 'label', 'Cat' and 'cat' count as different values",
        "column 'name' is left out: its text is different on every row",
    ]


def test_the_files_own_split(load):
    data = load("id,label,split\n007,a,Train\n7,b,valid\nNA,a,test\nx,,test\ny,b,\n")
    parts = (data.train_index, data.val_index, data.test_index)
    assert [part.tolist() for part in parts] == [[0], [1], [2]]
    assert [feature.name for feature in data.schema.features] == ["id"]


def test_the_random_split_is_stratified_and_seeded():
    labels = np.repeat([0, 1, 2, -1], [100, 10, 1, 7])
    train, val, test = stratified_split(labels, 3)
    counts = [np.bincount(labels[part], minlength=3).tolist() for part in (train, val, test)]
    assert counts == [[60, 6, 1], [20, 2, 0], [20, 2, 0]]
    assert sorted([*train, *val, *test]) == list(range(111))
    assert stratified_split(labels, 3)[2].tolist() == test.tolist()
    assert stratified_split(labels, 4)[2].tolist() != test.tolist()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"edges": EDGES + "\n7,07\n"}, "edges.csv, line 5: '07' is not a node of .*nodes.csv"),
        ({"edges": "8,9\n7,7\n"}, "edges.csv, line 1: '8' is not a node"),
        ({"edges": "7,x,1\nx,7,-1\n"}, "line 2: the weight is negative"),
        ({"nodes": NODES + "7,1,Rome,a\n"}, "line 6: the id '7' .* is already on line 3"),
        ({"nodes": NODES + ",1,Rome,a\n"}, "line 6: the value of 'id' is missing"),
        ({"nodes": NODES + "y,,Rome,a\n"}, "line 6: the value of 'age' is missing"),
        ({"nodes": NODES + "y,1,,a\n"}, "line 6: the value of 'city' is missing"),
        ({"nodes": NODES + "y,NA,Rome,a\n"}, "line 6: 'age' is 'NA'"),
        ({"nodes": NODES + "y,12 years,Rome,a\n"}, "line 6: 'age' is '12 years'"),
        ({"nodes": NODES.replace("city", "age")}, "2 columns named 'age'"),
        ({"nodes": NODES.replace(",a\n", ",b\n")}, "two or more classes"),
        ({"nodes": "id,label\n007,1\n7,2\nNA,NaN\n"}, "line 4: the label 'NaN'"),
        ({"nodes": "id,label,split\n007,a,train\n7,b,tset\nNA,,\n"}, "line 3: 'split' is 'tset'"),
        ({"nodes": "id,label\n" + "".join(f"{i},{i / 7}\n" for i in range(30))}, "a measurement"),
        ({"label": "class"}, "no column 'class'; its columns are 'id', 'age', 'city', 'label'"),
        ({"id": "label"}, "both the ids and the labels"),
    ],
)
def test_errors_name_the_row(load, change, message):
    with pytest.raises(ValueError, match=message):
        load(**change)


def test_new_files_are_read_as_the_first_were(load, tmp_path):
    schema = load(edges="fan,idol\n7,x\n", directed=True).schema
    (tmp_path / "n.csv").write_text("city,extra,id,age\nRome,1,p,50\nOslo,2,q,20\n")
    (tmp_path / "e.csv").write_text("idol,fan\np,q\n")
    notes = []
    ids, graph, features = schema.read(tmp_path / "e.csv", tmp_path / "n.csv", notes)
    assert (ids, graph.edges[0].tolist()) == (["p", "q"], [1, 0])
    assert features.tolist() == [[3, 0, 1], [0, 0, 0]]
    assert "never saw" in notes[0] and "'Oslo'" in notes[0]


def test_linqs_files(tmp_path):
    (tmp_path / "t.content").write_text("p1\t0\t1\tAI\np2\t1\t0\tDB\n")
    (tmp_path / "t.cites").write_text("p2\tp1\n")
    data = TableDataset(tmp_path / "t.cites", tmp_path / "t.content", directed=True)
    assert (data.ids, data.class_names) == (["p1", "p2"], ["AI", "DB"])
    assert (data.features.tolist(), data.graph.edges[0].tolist()) == ([[0, 1], [1, 0]], [1, 0])
