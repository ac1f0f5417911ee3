"""Triton's and nvcc's PTX must run to its answer with every check on, and each planted bug must be named."""

import numpy as np
import pytest
from peer_ptx.cases import CASES

from ptoc import emulator

FAULTY = [case for case in CASES.values() if case.fault]
CORRECT = [case for case in CASES.values() if not case.fault] + [case.repaired for case in FAULTY]


def run(case, ptx=None, check=True):
    args = case.make(np.random.default_rng(0))
    text = ptx or case.ptx.read_text()
    report = emulator.launch(text, args, case.entry, case.grid, case.block, case.shared, case.cluster, check)
    case.check(args)
    return report


@pytest.mark.parametrize("case", CORRECT, ids=lambda case: case.name)
def test_correct_case_runs_clean_and_counts_the_same_unchecked(case):
    assert run(case) == run(case, check=False)


@pytest.mark.parametrize("case", FAULTY, ids=lambda case: case.name)
def test_faulty_case_is_diagnosed(case):
    with pytest.raises(emulator.Fault) as caught:
        run(case)
    assert caught.value.kind == case.fault.kind
    assert case.fault.opcode in str(caught.value)
