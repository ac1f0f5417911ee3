import numpy as np

import ptoc
import ptoc.lang as pt


def test_a_reduction_of_a_carried_tile_whose_layout_changes_from_turn_to_turn():
    """Three tiles with different layouts trade places, so that each look at the loop finds another home for them."""

    def rotating(y, a, b, c, turns):
        p, q, r = (pt.load(x, (0, 0), (32, 64)) for x in (a, b, c))
        for _ in range(turns):
            p, q, r = q, r, p + p.min(1, keepdims=True) + q.max(1, keepdims=True) + r.min(1, keepdims=True)
        pt.store(y, (0, 0), r)

    numbers = np.random.default_rng(0).integers(-9, 9, (3, 32, 65)).astype(np.float32)
    p, q, r = np.ascontiguousarray(numbers[0, :, :64]), np.asfortranarray(numbers[1, :, :64]), numbers[2, :, 1:]
    ptoc.kernel(rotating).check(y := np.zeros((32, 64), np.float32), p, q, r, 3)
    for _ in range(3):
        p, q, r = q, r, p + p.min(1, keepdims=True) + q.max(1, keepdims=True) + r.min(1, keepdims=True)
    np.testing.assert_array_equal(y, r)
