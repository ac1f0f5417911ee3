"""A mistake is a ptoc.Error at the user's line. In each kernel here, that line ends in `# here`."""

import itertools

import numpy as np
import pytest
from frontend.python.lowering import lowered

import ptoc
import ptoc.lang as pt

MISTAKES = []


def mistake(words):
    return lambda function: MISTAKES.append(pytest.param(function, words, id=function.__name__)) or function


@mistake("tyle is not defined; did you mean tile")
def misspelt_name(out, n):
    tile = pt.zeros(4)
    pt.store(out, (0, 0), tyle + tile)  # noqa: F821  # here


@mistake("has no `zeroes`; did you mean zeros")
def misspelt_function(out, n):
    pt.zeroes(4)  # here


@mistake("has no `dot`; a matrix product is written a @ b")
def function_of_another_language(out, n):
    pt.dot(pt.zeros((4, 4)), pt.zeros((4, 4)))  # here


@mistake(r"shapes \(4, 3\) and \(4,\) do not broadcast")
def shapes_that_differ(out, n):
    pt.store(
        out,
        (0, 0),
        pt.zeros((4, 3)) + pt.zeros(4),  # here
    )


@mistake("3 is not 4")
def product_of_wrong_sizes(out, n):
    pt.zeros((4, 3)) @ pt.zeros((4, 3))  # here


@mistake("size must be known at compile time")
def run_time_shape(out, n):
    for _ in range(3):
        pt.load(out, (0, 0), (4, n))  # here


@mistake("out has 2 axes here, and this origin has 1")
def short_origin(out, n):
    pt.load(out, (0,), (4,))  # here


@mistake("must be an integer, not a run-time f32")
def float_index(out, n):
    pt.load(out, (n / 2, 0), (4, 4))  # here


@mistake("neither true nor false")
def branch_on_a_tile(out, n):
    if pt.arange(4) > n:  # here
        pass


@mistake("y is set on only one path")
def one_armed_assignment(out, n):
    if n > 0:
        y = 1
    out[0, 0] = y  # here


@mistake("y is set only inside a loop")
def assignment_inside_a_loop(out, n):
    for i in range(n):
        y = i
    out[0, 0] = y  # here


@mistake(r"tile is a tile of f32\[4\] before a turn of a run-time loop and a tile of f32\[8\] after")
def growing_tile(out, n):
    tile = pt.zeros(4)
    for _ in range(n):
        tile = pt.concatenate([tile, tile])  # here


@mistake("added or removed inside a run-time loop")
def growing_list(out, n):
    seen = []
    for i in range(n):  # here
        seen.append(i)


@mistake("is an array in memory, not a tile")
def arithmetic_on_an_array(out, n):
    out + 1  # here


@mistake("cannot be changed in place")
def assignment_to_a_tile(out, n):
    tile = pt.zeros(4)
    tile[0] = 1  # here


@mistake("300 does not fit in u8")
def literal_too_large(out, n):
    pt.zeros(4, pt.u8) + 300  # here


@mistake("cannot return a value")
def returned_value(out, n):
    return n  # here


@mistake("cannot use `try`")
def handler(out, n):
    try:  # here
        out[0, 0] = 1
    finally:
        pass


@mistake("ZeroDivisionError")
def python_fails(out, n):
    out[0, 0] = 1 // (out.ndim - 2)  # here


@mistake("missing 1 required positional argument: 'shape'")
def missing_argument(out, n):
    pt.load(out, (0, 0))  # here


@mistake("every size of a tile must be at least 1")
def empty_tile(out, n):
    pt.zeros((0, 4))  # here


@mistake("loop over smaller tiles")
def enormous_tile(out, n):
    pt.zeros((1 << 20, 1 << 20))  # here


@mistake("more than 1,000,000 instructions")
def enormous_unrolling(out, n):
    for _ in pt.unroll(2000):  # here
        for j in pt.unroll(2000):
            n += j


def forever(n):
    return forever(n + 1)  # here


@mistake("nested more than 64 deep")
def endless_recursion(out, n):
    forever(n)


def sometimes(n):  # here
    if n > 0:
        return n


@mistake("returns a value on some run-time paths")
def missing_return(out, n):
    out[0, 0] = sometimes(n)


@pytest.mark.parametrize(("function", "words"), MISTAKES)
def test_a_mistake_is_reported_at_its_line(function, words):
    out = np.ones((4, 4), np.float32)
    with pytest.raises(ptoc.Error, match=words) as raised:
        ptoc.kernel(function)(out, 3)
    assert raised.value.location.file == __file__ and raised.value.location.text.endswith("# here")
    assert (out == 1).all()


def test_an_error_in_a_helper_names_the_call_too():
    def helper(tile):
        é = tile
        return (é, tile.reshape(5))

    @ptoc.kernel
    def kernel(out):
        helper(pt.zeros(4))

    with pytest.raises(ptoc.Error) as raised:
        kernel(np.zeros(1))
    where = raised.value.location
    assert where.text[where.column - 1 :] == "tile.reshape(5))"
    assert f"in helper, called from {__file__}:{where.line + 4}:9" in str(raised.value)


def test_the_language_is_refused_outside_a_kernel():
    with pytest.raises(ptoc.Error, match="only inside a kernel"):
        pt.zeros(4)


def test_a_store_into_an_input_is_refused():
    @ptoc.kernel(signature="x: f32[N]")
    def kernel(x):
        x[0] = 1

    with pytest.raises(ptoc.Error, match="declares x as an input"):
        kernel(np.zeros(1, np.float32))


def test_any_arguments_give_a_result_or_an_error():
    """Whatever the front end accepts must be well-formed IR."""

    @ptoc.kernel
    def kernel(out, n, function: pt.const, choice: pt.const):
        pool = [out, n, pt.ones((2, 4)), pt.arange(4), pt.arange(4) > n, 2, -1, 0.5, None, (2, 4), (0, 0), pt.i8]
        function(*(pool[at] for at in choice))

    functions = [getattr(pt, name) for name in pt.__all__ if callable(getattr(pt, name))]
    choices = [choice for count in (1, 2, 3) for choice in itertools.product(range(12), repeat=count)]
    accepted = 0
    for function in functions:
        for at in [*range(12), *np.random.default_rng(0).choice(len(choices), 20)]:
            try:
                lowered(kernel, np.ones((4, 4), np.float32), 1, function, choices[at])
                accepted += 1
            except ptoc.Error as error:
                assert error.location.file == __file__
    assert accepted > 300
