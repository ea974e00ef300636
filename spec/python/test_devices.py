"""Tensors on a device, from Python. OpenCL stands in for a GPU, and spec/devices has the tests that need one."""

import pickle

import numpy as np
import pytest

import tenon


@pytest.fixture
def tensor():
    return tenon.from_dlpack(np.arange(6, dtype=np.float32).reshape(2, 3)).to("opencl")


def test_a_tensor_moves_only_when_it_is_told_to(tensor):
    assert tensor.device == "opencl:0" and "device='opencl:0'" in repr(tensor)
    assert tensor.cpu().numpy().tolist() == tensor.tolist() == [[0, 1, 2], [3, 4, 5]]
    for export in (tensor.numpy, tensor.torch, tensor.jax, tensor.tensorflow):
        with pytest.raises(BufferError, match=r"on opencl:0.*x\.cpu\(\)"):
            export()
    assert not hasattr(tensor, "__cuda_array_interface__")
    assert np.from_dlpack(tensor, device="cpu").tolist() == tensor.tolist()
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(tensor, device="cpu", copy=False)


def test_copies_and_pickles_stay_on_the_device(vm, tensor):
    for copy in (tensor.copy(), pickle.loads(pickle.dumps(tensor))):
        vm.find("tn.copy_")(copy, np.ones((2, 3), np.float32))
        assert (copy.device, copy.tolist()[0], tensor.tolist()[0]) == ("opencl:0", [1, 1, 1], [0, 1, 2])


def test_dlpack_shares_the_devices_memory(vm, tensor):
    assert tensor.__dlpack_device__() == (4, 0)
    shared = tenon.from_dlpack(tensor.__dlpack__(max_version=(1, 0)))
    vm.find("tn.copy_")(shared, np.ones((2, 3), np.float32))
    assert tensor.tolist()[0] == [1, 1, 1]
    with pytest.raises(ValueError, match="no streams"):
        tensor.__dlpack__(stream=1)
