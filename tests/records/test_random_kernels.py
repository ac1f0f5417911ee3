"""Random kernels over random record types: numpy's answer, bit for bit, in every layout."""

import numpy as np
import pytest
from records.record_samples import LAYOUTS, assert_same_bits, leaves, pick, random_fields, random_records, raw_copy

import ptoc
import ptoc.lang as pt


def get(record, path):
    return get(record[path[0]], path[1:]) if path else record


def put(record, path, value):
    return record.replace(**{path[0]: put(record[path[0]], path[1:], value)}) if path else value


def updated(record, steps):
    for target, source, is_sum in steps:
        old, other = get(record, target), get(record, source).astype(pt.f32)
        new = old.astype(pt.f32) + other if is_sum else other
        record = put(record, target, pt.minimum(new, 7).astype(old.dtype))
    return record


@ptoc.kernel
def shuffle(out, source, rows, shift, turns, STEPS: pt.const, FIELDS: pt.const, FILL: pt.const, B: pt.const):
    first = pt.block_id(0) * B
    origin = first + shift if rows is None else pt.load(rows, first, B)
    record = pt.load(source, origin, B, fill=FILL, mask=pt.arange(B) % 7 != 3 if FILL else None)
    for _ in range(turns):
        record = updated(record, STEPS)
    pt.store(out[list(FIELDS)], first, {name: record[name] for name in FIELDS}, mask=record_mask(first, B, FILL))


def record_mask(first, size, is_masked):
    return (first + pt.arange(size)) % 5 != 0 if is_masked else None


def expected(out, source, rows, turns, steps, fields, fill, block):
    numbers = np.arange(len(out))
    is_read = (rows >= 0) & (rows < len(source)) & ((numbers % block % 7 != 3) | (not fill))
    record = source[np.where(is_read, rows, 0)]
    parts = {path: leaf for path, leaf, _ in leaves(record)}
    for path, leaf in parts.items():
        leaf[~is_read] = 0 if path[-1] in ("tag", "imag") or any("Case" in name for name in path) else fill
    for target, other, is_sum in steps * turns:
        new = parts[other].astype(np.float32) + (parts[target].astype(np.float32) if is_sum else 0)
        parts[target][...] = np.minimum(new, 7).astype(parts[target].dtype)
    is_written = (numbers % 5 != 0) | (not fill)
    answer = raw_copy(out)
    for (path, leaf, _), (_, new, active) in zip(leaves(answer), leaves(record)):
        if path[0] in fields:
            np.copyto(leaf, new, where=active & is_written.reshape(-1, *[1] * (leaf.ndim - 1)))
    return answer


def run_random_kernel(seed):
    rng = np.random.default_rng(seed)
    dtype = np.dtype(random_fields(rng), align=rng.random() < 0.7)
    count, block = pick(rng, [1, 37, 100, 192]), pick(rng, [1, 8, 24, 32, 64, 128])
    count = min(count, 6 * block)
    source, out = random_records(rng, dtype, (count,)), random_records(rng, dtype, (count,))
    plain = [(path, x.shape) for path, x, _ in leaves(source) if not any("Case" in n or n == "tag" for n in path)]
    pairs = [(x, y) for x, x_shape in plain for y, y_shape in plain if x_shape == y_shape]
    steps = tuple((*pick(rng, pairs), bool(rng.integers(2))) for _ in range(rng.integers(4) if pairs else 0))
    fields = dtype.names if rng.random() < 0.6 else tuple(map(str, rng.permutation(dtype.names)[: rng.integers(1, 4)]))
    rows = rng.integers(-2, count + 2, count) if rng.random() < 0.25 else None
    shift, turns, fill = pick(rng, [0, 0, -3, 5]), int(rng.integers(3)), pick(rng, [0, 0, 1])
    read = np.arange(count) + shift if rows is None else rows
    answer = expected(out, source, read, turns, steps, fields, fill, block)
    kernel = shuffle.options(target=pick(rng, ["sm_80", "sm_90a"]))[ptoc.cdiv(count, block)]
    for name, lay_out in LAYOUTS.items():
        result = lay_out(out)
        kernel.check(result, lay_out(source), rows, shift, turns, steps, fields, fill, block)
        assert_same_bits(result, answer)
        if name == "AoS":  # a plain launch works in place, so it shows any byte that should have been left alone
            kernel(result := raw_copy(out), source, rows, shift, turns, steps, fields, fill, block)
            assert result.view(np.uint8).tobytes() == answer.view(np.uint8).tobytes()


@pytest.mark.parametrize("seed", range(16))
def test_every_layout_gives_numpys_bits(seed):
    run_random_kernel(seed)
