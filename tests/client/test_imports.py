"""What importing the package loads."""

import subprocess
import sys

import shardflight


def test_every_public_name_resolves():
    assert all(getattr(shardflight, name).__name__ == name for name in shardflight.__all__)
    assert set(shardflight.__all__) <= set(dir(shardflight))
    assert not hasattr(shardflight, "conect")


def test_importing_the_package_loads_no_library():
    program = "import sys, shardflight; print(*{'pyarrow', 'numpy', 'msgspec'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
