"""The order between Tenon's work on a device and that of the library whose memory it uses.

Tenon works on CUDA's legacy default stream, as PyTorch and CuPy do by default, and then nothing has to wait. Another
stream is followed when an array comes in, and is made to wait once the call is over.
"""

import threading
from typing import Any

from tenon import _native

NONE, ANY, OWN = -1, 0, 1  # as in tenon.h


class _Waiting(threading.local):
    def __init__(self) -> None:
        self.streams: dict[tuple[str, int], object] = {}  # what keeps each alive, by device and number


_waiting = _Waiting()


def lead_after_call(device: str, stream: int, owner: object = None) -> None:
    if stream != OWN:
        _waiting.streams[device, stream] = owner
        _native.report_next_call()


def lead_waiting() -> None:
    streams, _waiting.streams = _waiting.streams, {}
    for device, stream in streams:
        _native.lead_stream(device, stream)


def of_torch(index: int) -> int:
    """PyTorch's current stream on a device. It keeps its streams for good."""
    import torch

    return torch._C._cuda_getCurrentRawStream(index) or OWN


def join_torch(tensor: Any) -> int:
    """Gives the stream that a tensor is to be taken from, and has that wait after the call."""
    if not tensor.is_cuda:
        return ANY
    index = tensor.get_device()
    stream = of_torch(index)
    if stream != OWN:
        lead_after_call(f"cuda:{index}", stream)
    return stream
