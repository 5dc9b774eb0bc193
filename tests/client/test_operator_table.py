"""The table of operators, against the torch that is installed."""

import torch
import torch.distributed as dist
import torch.distributed.fsdp
import torch.nn.functional as F

from probe import _capture

# torch_npu has these, and torch has not.
ASCENDS = ["npu::empty_with_format", "Tensor.npu"]


def names_in_torch():
    names = list(torch._C._dispatch_get_all_op_names())
    for module in (torch, torch.Tensor, torch.linalg, torch.nn, F, dist):
        names += dir(module)
    return names


def test_every_entry_names_something_in_torch():
    assert _capture.unmatched_table_entries(names_in_torch() + ASCENDS) == []


def test_an_operator_that_torch_drops_is_noticed():
    names = [name for name in names_in_torch() + ASCENDS if "kthvalue" not in name]
    assert set(_capture.unmatched_table_entries(names)) == {"kthvalue"}
