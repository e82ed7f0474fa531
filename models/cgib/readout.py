"""From a molecule's atoms to one vector."""

import torch
from torch import Tensor, nn

from graphtune.models.cgib.interaction import AtomSets
from graphtune.models.nn.linear import Linear


class Set2Set(nn.Module):
    """Set2Set with two steps (Vinyals et al., 2016): [pairs, 2 * features].

    The LSTM starts from zeros, so its first step is the same for every molecule and is one row here.
    That first query is both half of the second step's input and its hidden state.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.from_query = nn.Linear(features, 4 * features)
        self.from_read = Linear(features, 4 * features, bias=False)

    def forward(self, atoms: AtomSets) -> Tensor:
        query, cell = _apply_lstm_cell(self.from_query.bias[None], 0)
        read = atoms.pool_by_attention(query.expand(len(atoms.layout.atom_count), -1))
        query, _ = _apply_lstm_cell(self.from_query(query) + self.from_read(read), cell)
        return torch.cat([query, atoms.pool_by_attention(query)], 1)


def _apply_lstm_cell(gates: Tensor, cell: Tensor | float) -> tuple[Tensor, Tensor]:
    write, forget, content, show = gates.chunk(4, 1)
    new_cell = forget.sigmoid() * cell + write.sigmoid() * content.tanh()
    return show.sigmoid() * new_cell.tanh(), new_cell
