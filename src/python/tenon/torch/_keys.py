"""By the time that a call reaches a mode, PyTorch has turned off the dispatch keys that come before modes."""

from contextlib import AbstractContextManager

import torch
from torch._C import DispatchKey, DispatchKeySet

AUTOGRAD = DispatchKeySet(DispatchKey.AutogradFunctionality).add(DispatchKey.ADInplaceOrView)

# Without these, a kernel of PyTorch's reads the memory of `x.conj()` as if it were `x`.
LAZY_VIEWS = DispatchKeySet(DispatchKey.Conjugate).add(DispatchKey.Negative).add(DispatchKey.ZeroTensor)


def turned_on(keys: DispatchKeySet) -> AbstractContextManager[None]:
    included, excluded = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
    return torch._C._ForceDispatchKeyGuard(included, excluded - keys)
