import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphtune.datasets.graphs.batches import EnvironmentCollator, group_by_size
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.graphs.packed import PackedGraphs


def test_equivalent_atoms_have_one_environment_until_a_round_distinguishes_them():
    graphs = PackedGraphs.from_graphs(
        [MoleculeFeaturiser().build_graph(smiles) for smiles in ("c1ccccc1", "CCCCCCC", "CCCCCCC")]
    )
    environments = EnvironmentCollator(graphs, 3, torch.device("cpu")).collate_environments(np.arange(3))
    assert [len(environments.labels), *(len(step.previous_index) for step in environments.rounds)] == [3, 4, 5, 5]


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60)), min_size=1, max_size=80), st.floats(0, 900))
def test_size_groups_hold_every_pair_once(sizes, overhead):
    groups = group_by_size(*np.array(sizes).T, overhead)
    assert sorted(np.concatenate(groups)) == list(range(len(sizes)))


def test_a_huge_molecule_is_padded_alone():
    first = np.r_[np.full(255, 20), 1000]
    assert [255] in [group.tolist() for group in group_by_size(first, np.full(256, 20), 4000)]
