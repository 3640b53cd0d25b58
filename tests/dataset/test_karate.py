import numpy as np

import mpgraph as mp


def test_the_club_is_zacharys():
    club = mp.dataset.KarateDataset()
    assert repr(club) == "KarateDataset(34 nodes, 156 edges, 34 features, 2 classes)"
    assert [club.class_names[c] for c in club.y[club.train_index]] == ["Mr. Hi", "Officer"]
    assert club.graph.indegree()[club.train_index].tolist() == [16, 17]
    assert np.bincount(club.y[club.test_index]).tolist() == [16, 16]


def test_two_labels_are_enough_to_train_on():
    club = mp.dataset.KarateDataset()
    mp.seed(0)
    with mp.backend("numpy"):
        result = mp.training.fit(mp.models.GCN(34, 2), club, epochs=40)
    assert result.test_accuracy > 0.85
