"""Programs that this PyTorch exports run in Tenon, from Python."""

import pytest
import torch
from torch import nn

import tenon


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.narrow = nn.Linear(40, 500), nn.Linear(500, 3)

    def forward(self, frames, *, weights):
        scores = self.narrow(self.wide(frames).relu())
        return {"scores": scores, "mean": (scores * weights[:, None]).mean(0)}, frames.shape[0]


def test_a_program_takes_and_gives_what_its_module_did(tmp_path):
    module, length = Classifier().eval(), torch.export.Dim("length", max=20)
    shapes = {"frames": {0: length}, "weights": {0: length}}
    exported = torch.export.export(module, (torch.randn(4, 40),), {"weights": torch.rand(4)}, dynamic_shapes=shapes)
    torch.export.save(exported, tmp_path / "model.pt2")
    program = tenon.VM().load_program(tmp_path / "model.pt2")

    frames, weights = torch.randn(7, 40), torch.rand(7)
    named, count = program(frames, weights=weights)
    assert count == 7
    torch.testing.assert_close({key: x.torch() for key, x in named.items()}, module(frames, weights=weights)[0])
    with pytest.raises(tenon.LuaError, match="dim 0 of the input 'frames' is 21"):
        program(torch.randn(21, 40), weights=torch.rand(21))


def test_a_file_of_tensors_is_no_program():
    with pytest.raises(ValueError, match="not an exported program"):
        tenon.VM().load_program("spec/formats/exported/encoder.safetensors")
