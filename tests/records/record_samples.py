"""Random aggregate types and arrays, described without ptoc's own layout module."""

import ml_dtypes
import numpy as np

import ptoc

NUMBERS = [np.dtype(name) for name in ("f4", "f4", "f4", "f8", "f2", "i1", "u1", "i2", "i4", "u4", "i8", "?")]
NUMBERS += [np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e4m3fn)]
LAYOUTS = {"AoS": lambda array: raw_copy(array), "SoA": ptoc.soa, "AoSoA": ptoc.aosoa}


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_fields(rng, depth=2, variants=True):
    """A list of (name, a numpy type or such a list, shape)."""
    fields = []
    for index in range(rng.integers(1, 5)):
        kind = rng.integers(12) if depth else 11
        type = random_fields(rng, depth - 1, variants) if kind < 2 else pick(rng, NUMBERS)
        if kind == 2:
            type = np.dtype(pick(rng, ["c8", "c16"]))
        if kind == 3 and variants:
            payloads = (np.dtype(random_fields(rng, 0), align=True), pick(rng, NUMBERS), None)
            type = ptoc.variant(**{f"Case{at}": payloads[at] for at in rng.permutation(3)}).dtype
        fields.append((f"f{index}", type, pick(rng, [()] * 8 + [(2,), (3,), (4,), (2, 3)])))
    return fields


def leaves(array, path=()):
    """(path, view, where it is active) for each leaf of a numpy array."""
    if array.dtype.kind == "c":
        yield from leaves(array.real, (*path, "real"))
        yield from leaves(array.imag, (*path, "imag"))
    elif array.dtype.names is None:
        yield path, array, np.ones(array.shape, bool)
    for at, name in enumerate(array.dtype.names or ()):
        for inner, leaf, active in leaves(array[name], (*path, name)):
            if array.dtype.names[0] == "tag" and at:
                active = active & (array["tag"] == at - 1).reshape(array.shape + (1,) * (leaf.ndim - array.ndim))
            yield inner, leaf, active


def random_records(rng, dtype, shape):
    """Small whole numbers, which every type holds exactly, among random padding."""
    array = rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype).reshape(shape)
    for path, leaf, _ in leaves(array):
        leaf[...] = rng.integers(0, 3 if path[-1] == "tag" else 4, leaf.shape).astype(leaf.dtype)
    for _, leaf, active in leaves(array):
        if not active.all():
            np.copyto(leaf, rng.integers(0, 4, leaf.shape).astype(leaf.dtype), where=active)
    return array


def raw_copy(array):
    """numpy's own copy may leave the padding out."""
    return np.frombuffer(bytearray(array.view(np.uint8)), array.dtype).reshape(array.shape)


def on_host(records):
    return records if isinstance(records, np.ndarray) else records.to_aos()


def assert_same_bits(got, wanted):
    """Padding and the payloads of other cases do not count."""
    for (path, x, _), (_, y, active) in zip(leaves(on_host(got)), leaves(wanted), strict=True):
        assert x[active].tobytes() == y[active].tobytes(), path
