import os

import pytest

from gpupool.sandbox.supply.stunnel import standalone_stunnel


@pytest.fixture(scope="module")
def stunnel():
    """The one that the image has, whatever this machine has."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{standalone_stunnel()}/bin{os.pathsep}{os.environ['PATH']}")
        yield
