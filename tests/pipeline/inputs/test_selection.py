import numpy as np

from pipeline.inputs.selection import choose_held_out, choose_shots


def test_shots_are_seeded_and_exact():
    labels = [[row % 3] for row in range(60)] + [[3]]
    chosen = choose_shots(labels, 4, seed=1)
    assert np.bincount(np.ravel(labels)[chosen]).tolist() == [4, 4, 4, 1]
    assert (chosen == choose_shots(labels, 4, seed=1)).all()
    assert (chosen != choose_shots(labels, 4, seed=2)).any()


def test_rows_are_held_out_only_where_there_are_enough():
    assert not choose_held_out([[row % 2] for row in range(100)], 2000, seed=0).any()
    held_out = choose_held_out([[0]] * 1000 + [[label] for label in range(1, 100)], 2000, seed=0)
    assert (held_out[:1000].sum(), held_out[1000:].sum()) == (100, 0)
