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
        "# " + NODES,
        NODES.replace("\n", ",\n").replace("label,", "label"),
        "#,id,age,city,label\n1,007,10,Köln,b\n2,7,10,Rome,a\n3,NA,30,Köln,\n4,x,30,Rome,b\n",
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
        "column 'name' is left out: its text differs on nearly every row",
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
        ({"edges": "7,x,1\nx,7,-1\n"}, "line 2: .* a weight that is not negative"),
        ({"nodes": NODES + "7,1,Rome,a\n"}, "line 6: 'id' is '7'.* is already on line 3"),
        ({"nodes": NODES + ",1,Rome,a\n"}, "line 6: 'id' is missing"),
        ({"nodes": NODES + "y,,Rome,a\n"}, "line 6: 'age' is missing"),
        ({"nodes": NODES + "y,1,,a\n"}, "line 6: 'city' is missing"),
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


def table(**columns):
    """A node table in which the ids count from 0."""
    rows = [",".join(map(str, [i, *row])) for i, row in enumerate(zip(*columns.values()))]
    return "\n".join([",".join(["id", *columns]), *rows, ""])


def feature_names(data):
    return [feature.name for feature in data.schema.features]


@pytest.mark.parametrize(
    "labels, mark", [("a b NA", "NA"), ("a b ?", "?"), ("0 1 -1", "-1"), ("1 2 unknown", "unknown")]
)
def test_a_placeholder_is_not_taken_for_a_class_unasked(load, labels, mark):
    nodes = table(label=labels.split())
    with pytest.raises(ValueError, match=r"line 4: .* may mean that the class is unknown"):
        load(nodes, "0,1\n")
    assert load(nodes, "0,1\n", unknown=mark).y.tolist() == [0, 1, -1]
    assert mark in load(nodes, "0,1\n", unknown="").class_names


@pytest.mark.parametrize("labels", [["-1", "1"], ["EU", "NA", ""], ["Mild", "None"]])
def test_classes_that_only_look_like_placeholders(load, labels):
    assert load(table(label=labels), "0,1\n").class_names == labels[:2]


def test_a_class_spelled_as_a_float_too_is_refused(load):
    with pytest.raises(ValueError, match=r"line 4: the label '1.0' and '1' would be two classes"):
        load(table(label=[0, 1, 1.0]), "0,1\n")


def test_the_label_does_not_leak_through_a_copy(load):
    codes = [0, 1] * 10
    columns = {"club": "ab" * 10, "clubId": codes, "y": codes, "age": range(20)}
    data = load(table(**columns, b=codes), "0,1\n", label="club")
    assert feature_names(data) == ["age", "b"]
    assert "'b' alone tells every label" in data.notes[-1]


@pytest.mark.parametrize(
    "split",
    [
        {"subset": ["Test", "train", "val", ""]},
        {"test_mask": "1000", "train_mask": [False, True, False, False], "val_mask": "0010"},
    ],
)
def test_a_split_under_another_name_is_the_split(load, split):
    data = load(table(label="abab", age="1234", **split), "0,1\n")
    parts = (data.train_index, data.val_index, data.test_index)
    assert [part.tolist() for part in parts] == [[1], [2], [0]]
    assert feature_names(data) == ["age"]


@pytest.mark.parametrize(
    "columns, options, message",
    [
        ({"train_mask": "11", "test_mask": "01"}, {}, "line 3: .* is in another mask"),
        ({"one": ["train", "test"], "two": ["test", "train"]}, {}, "could be the split"),
        ({}, {"split": "label"}, "both the split and the labels"),
    ],
)
def test_an_unclear_split_is_refused(load, columns, options, message):
    with pytest.raises(ValueError, match=message):
        load(table(label="ab", **columns), "0,1\n", **options)


def test_row_numbers_are_not_taken_for_the_ids(load):
    assert load(",user,label\n0,2,a\n1,0,b\n2,1,a\n", "0,1\n").ids == ["2", "0", "1"]
    assert load(",height,label\n0,1.5,a\n1,1.7,b\n", "0,1\n").ids == ["0", "1"]
    with pytest.raises(ValueError, match="either of 'row', 'user' may hold the ids"):
        load("row,user,label\n0,2,a\n1,0,b\n2,1,a\n", "0,1\n")


@pytest.mark.parametrize("index", ["", "index", "Unnamed: 0.1", "row_id"])
def test_row_numbers_are_neither_features_nor_rivals_of_later_ids(load, index):
    rows = "0,x,2,a\n1,y,0,b\n2,x,1,a\n"
    with pytest.raises(ValueError, match=f"either of '{index}', 'user' may hold the ids"):
        load(f"{index},town,user,label\n{rows}", "0,1\n")
    data = load(f"{index},town,user,label\n{rows}", "0,1\n", id="user")
    assert (data.ids, feature_names(data)) == (["2", "0", "1"], ["town"])


def test_an_index_that_measures_something_is_a_feature(load):
    assert feature_names(load(table(label="aba", index=[3, 3, 5]), "0,1\n")) == ["index"]


PEOPLE = "".join(f"n{i},{'xyz'[i % 3]},{'ab'[i % 2]}\n" for i in range(20))
HEADER = "id,town,label\n"


@pytest.mark.parametrize(
    "nodes, message",
    [
        (HEADER + PEOPLE + "ID,Town,Label\nm,x,a\n", "line 22: the header recurs"),
        (HEADER + "--,----,-----\n" + PEOPLE, "line 2: .* a rule"),
        (HEADER + "string,discrete,class\n" + PEOPLE, "line 2: .* types"),
        (HEADER + "Name,Stadt,Klasse\n" + PEOPLE, "line 2: no edge names 'Name'"),
        (HEADER + PEOPLE + "#N/A,x,a\n", "line 22: .* an id alone"),
        (HEADER + PEOPLE + "Average,x,\nMax,x,\n", "line 22: no edge names 'Average'"),
        ('"town" "label"\n' + PEOPLE.replace(",", " "), "line 1: .* may be a header"),
        ("id,n0,n1,n2\nage,1,2,3\nlabel,a,b,a\n", "transposed"),
    ],
)
def test_rows_that_are_no_nodes_are_refused(load, nodes, message):
    with pytest.raises(ValueError, match=message):
        load(nodes, "source,target\nn0,n1\n")


def test_a_node_may_be_named_like_a_footer(load):
    nodes = HEADER + PEOPLE + "Max,x,\n"
    assert load(nodes, "source,target\nn0,Max\n").ids[-1] == "Max"
    assert load(nodes, "source,target\nn0,n1\n", id="id").ids[-1] == "Max"


def test_a_word_below_numbered_ids_is_refused(load):
    with pytest.raises(ValueError, match="line 22: no edge names 'Summe'"):
        load(table(label="ab" * 10) + "Summe,\n", "0,1\n")


def test_names_are_left_out_though_two_people_share_one(load):
    names = [f"user{i % 19}" for i in range(20)]
    data = load(table(label="ab" * 10, name=names, age=range(20)), "0,1\n")
    assert feature_names(data) == ["age"]


def test_one_column_name_need_not_be_in_a_list(load):
    assert feature_names(load(ignore="city")) == ["age"]


def test_huge_values_do_not_flatten_the_rest(load, tmp_path):
    logs = np.random.default_rng(0).normal(0, 3, 200)
    data = load(table(label="ab" * 100, fans=np.exp(logs), height=logs), "0,1\n")
    assert np.corrcoef(data.features[:, 0], logs)[0, 1] > 0.97
    np.testing.assert_allclose(data.features[:, 1], (logs - logs.mean()) / logs.std(), atol=1e-5)
    again = data.schema.read(tmp_path / "edges.csv", tmp_path / "nodes.csv", [])[2]
    assert again.tolist() == data.features.tolist()


def test_a_wide_category_does_not_bring_dropout_on_the_other_columns(load):
    towns = [f"town{i % 40}" for i in range(80)]
    data = load(table(label="ab" * 40, town=towns, age=range(80)), "0,1\n")
    assert scipy.sparse.issparse(data.features) and not data.suits_input_dropout
    assert load(table(label="ab" * 40), "0,1\n").suits_input_dropout


def test_a_model_without_features_reads_a_bare_list_of_ids(load, tmp_path):
    schema = load(ignore=["age", "city"]).schema
    (tmp_path / "n.csv").write_text("id\n007\n7\nNA\nNew York\n")
    ids, _, features = schema.read(tmp_path / "edges.csv", tmp_path / "n.csv", [])
    assert (ids[3], features.sum(axis=1).tolist()) == ("New York", [1, 1, 1, 0])
    with pytest.raises(ValueError, match="trained without edge weights"):
        schema.read(tmp_path / "edges.csv", tmp_path / "n.csv", [], weight="w")
