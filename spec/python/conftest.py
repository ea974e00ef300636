import pytest

import tenon


@pytest.fixture
def vm():
    with tenon.VM() as vm:
        yield vm
