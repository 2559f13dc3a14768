import torch
from torch import nn

from oacbm_mm.layers.state import JsonBuffer, Resizable


def test_an_optimiser_still_holds_a_parameter_that_was_resized():
    module = Resizable()
    module.weight = nn.Parameter(torch.zeros(1))
    optimizer = torch.optim.SGD(module.parameters(), lr=1)
    module.load_state_dict({"weight": torch.full((2, 3), 5.0)})
    module.weight.sum().backward()
    optimizer.step()
    assert module.weight.tolist() == [[4] * 3] * 2


def test_plain_data_travels_in_a_state_dict():
    value, record = {"names": ["翼", 'a "b"'], "tree": None}, JsonBuffer([])
    record.load_state_dict(JsonBuffer(value).half().state_dict())
    assert record.value == value
