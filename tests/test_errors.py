import numpy as np
import pytest

import ptoc
import ptoc.lang as pt
from ptoc.errors import Location


@pytest.mark.parametrize("padding", [0, 10, 100_000])
def test_the_caret_is_under_the_column_in_a_line_of_any_length(padding):
    line, caret = Location("f", 1, padding + 2, "a" * padding + "\tX" + "b" * padding).excerpt().split("\n")
    assert line.index("X") == caret.index("^") and len(line) < 500


def test_a_kernel_that_is_too_large_as_a_whole_is_pointed_at():
    @ptoc.kernel
    def huge(y, n):
        y[0] = (pt.zeros((4096, 4096)) + n).sum()

    with pytest.raises(ptoc.Error, match="use smaller tiles") as caught:
        huge(np.zeros(1, np.float32), 3)
    assert caught.value.location.file == __file__


@pytest.mark.parametrize("name", ["matmul.py", "matmul.py:matmul"])
def test_loading_a_python_file_says_to_import_it(kernels, name):
    with pytest.raises(ptoc.Error, match="is Python; import the kernel"):
        ptoc.load(kernels / name)
