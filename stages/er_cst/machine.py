"""The motor and the reader, which see categories and nothing else."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from schemas.errors import Error
from stages.er_cst.task import MOTOR_TABLE, ORDERS, READER_TABLE, SLOTS, Cells
from stages.lm.training import train
from stages.r12.settings import Fit


class Cell(nn.Module):
    """A learned function of a state and one more category."""

    def __init__(self, choices: int, hidden: int, results: int) -> None:
        super().__init__()
        self.choices = choices
        self.hidden = nn.Linear(len(ORDERS) + choices, hidden)
        self.result = nn.Linear(hidden, results)

    def forward(self, state: Tensor, choice: Tensor) -> Tensor:
        """Two [rows] of integers to logits [rows, results]."""
        given = torch.cat([one_hot(state, len(ORDERS)), one_hot(choice, self.choices)], -1)
        logits: Tensor = self.result(self.hidden(given.float()).relu())
        return logits

    def domain(self) -> tuple[Tensor, ...]:
        """Every input, states first."""
        sides = (
            torch.arange(n, device=self.hidden.bias.device) for n in (len(ORDERS), self.choices)
        )
        return torch.cartesian_prod(*sides).unbind(-1)

    def table(self) -> Cells:
        found = self(*self.domain()).argmax(-1).view(len(ORDERS), self.choices)
        return tuple(map(tuple, found.tolist()))


class Machine(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.motor = Cell(len(ORDERS), 128, len(ORDERS))
        self.reader = Cell(3, 64, 3)

    def learn(self, motor: Fit, reader: Fit) -> None:
        """Fit both on their whole tables. Raises Error unless every cell comes out exact."""
        _learn("motor", self.motor, MOTOR_TABLE, motor)
        _learn("reader", self.reader, READER_TABLE, reader)

    def forward(self, packet: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The fields of the packet, each [rows, slots] of integers, to state and answer."""
        cards = packet["cards"].gather(1, packet["events"])  # [rows, SLOTS]
        state = packet["initial"][:, 0]
        halted = torch.zeros_like(state, dtype=torch.bool)
        for slot in range(SLOTS):
            halted = halted | packet["halts"][:, slot].bool()
            state = torch.where(halted, state, self.motor(state, cards[:, slot]).argmax(-1))
        answer = self.reader(state, packet["position"][:, 0]).argmax(-1)
        return {"state": state[:, None], "answer": answer[:, None]}


def _learn(name: str, cell: Cell, table: Cells, how: Fit) -> None:
    inputs = cell.domain()
    wanted = torch.tensor(table, device=inputs[0].device).flatten()
    groups = [(list(cell.parameters()), how.learning_rate)]
    train(groups, range(how.updates), lambda _: [cross_entropy(cell(*inputs), wanted)], None, how)
    if cell.table() != table:
        raise Error(
            f"the {name}'s table is not exact after {how.updates} updates, so no compiler is "
            f"fitted; raise fit.{name}.updates or correct its learning_rate"
        )
