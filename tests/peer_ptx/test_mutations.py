"""Take one piece of synchronisation out of a correct peer kernel, and the emulator must notice."""

import re

import pytest
from peer_ptx.cases import CASES
from peer_ptx.test_peer_cases import run

from ptoc.emulator import Fault

HOPPER = [case for case in CASES.values() if case.tier == "sm90"]
AMPERE = [case for case in CASES.values() if case.tier == "sm80"]
# Triton synchronises more than it must. These are the lines that a kernel can do without.
SPARE = {
    # A fence between ordinary reads and a TMA load of the same bytes, for which a barrier is enough.
    "wgmma_tma_attention_f16": [101],
    # The barrier at the top of the loop: no copy has been waited for since the one at its foot.
    "mma_f16_kn": [263],
    "mma_bf16_mk": [236],
    "mma_tf32_kn": [184],
    "mma_s8_kk": [349],
    # The barrier after the loop: the result goes where Q was, whose last read came before an earlier barrier.
    "mma_attention_f16": [577],
}


def each_removal(cases, pattern):
    for case in cases:
        text = case.ptx.read_text()
        for match in re.finditer(pattern, text):
            line = text.count("\n", 0, match.start()) + 1
            if line not in SPARE.get(case.name, []):
                yield pytest.param(case, text[: match.start()] + text[match.end() :], id=f"{case.name}:{line}")


def loosened(cases, pattern):
    """Waits are often repeated, so all of a kernel's allow one more group to be pending."""
    for case in cases:
        text, count = re.subn(pattern, lambda match: match[0][:-1] + str(int(match[0][-1]) + 1), case.ptx.read_text())
        if count:
            yield pytest.param(case, text, id=case.name)


def kind_of(case, text):
    with pytest.raises(Fault) as caught:
        run(case, text)
    return caught.value.kind


@pytest.mark.parametrize("case, text", list(each_removal(HOPPER, r"fence\.proxy\.async\S*;")))
def test_without_a_proxy_fence(case, text):
    assert kind_of(case, text) == "missing_fence"


@pytest.mark.parametrize("case, text", list(each_removal(HOPPER, r"mbarrier\.try_wait[^;]*;[^;]*;")))
def test_without_an_mbarrier_wait(case, text):
    assert kind_of(case, text) in ("async_read", "race")


@pytest.mark.parametrize("case, text", list(each_removal(HOPPER, r"@%p\d+ mbarrier\.arrive[^;]*;")))
def test_without_an_arrival(case, text):
    assert kind_of(case, text) == "deadlock"


@pytest.mark.parametrize("case, text", list(each_removal(HOPPER, r"wgmma\.wait_group[^;]*;")))
def test_without_a_wgmma_wait(case, text):
    assert kind_of(case, text) in ("async_read", "race")


@pytest.mark.parametrize("case, text", list(loosened(AMPERE + HOPPER, r"cp\.async\.wait_group\s+\d")))
def test_with_looser_waits_for_copies(case, text):
    assert kind_of(case, text) == "async_read"


@pytest.mark.parametrize("case, text", list(each_removal(AMPERE, r"bar\.sync\s+0;")))
def test_without_a_barrier(case, text):
    assert kind_of(case, text) in ("race", "async_read")
