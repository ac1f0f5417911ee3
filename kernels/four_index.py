"""The ring terms of a coupled-cluster doubles update, and its energy, written as plain numpy. Try:

    ptoc run kernels/four_index.py:doubles O=6 V=12
    ptoc explain kernels/four_index.py:doubles O=16 V=128

i, j, k and l are occupied orbitals, and a, b, c and d virtual ones. The intermediate `ring` is read twice, under
different names for its indices, so its two readers take different slices of it.
"""

import numpy as np

import ptoc


@ptoc.fuse(
    signature="t: f32[O, O, V, V], ovvo: f32[O, V, V, O], oovv: f32[O, O, V, V], occupied: f32[O], virtual: f32[V]"
)
def doubles(t, ovvo, oovv, occupied, virtual):
    dressed = ovvo + 0.5 * np.einsum("klcd,jlbd->kbcj", oovv, t)
    ring = np.einsum("ikac,kbcj->ijab", t, dressed)
    gap = occupied[:, None] - virtual
    amplitudes = (oovv + ring + ring.transpose(1, 0, 3, 2)) / (gap[:, None, :, None] + gap[:, None, :])
    energy = 0.25 * np.einsum("ijab,ijab", oovv, amplitudes)
    return amplitudes, energy
