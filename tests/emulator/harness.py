"""Wraps a few lines of PTX in a kernel, so that a test shows only what it is about."""

import ml_dtypes
import numpy as np
import pytest

from ptoc import emulator

DTYPES = {
    f"{kind}{bits}": np.dtype(f"{code}{bits // 8}") for kind, code in zip("bus", "uui") for bits in (8, 16, 32, 64)
}
DTYPES |= {"f16": np.dtype("f2"), "f32": np.dtype("f4"), "f64": np.dtype("f8"), "tf32": np.dtype("f4")}
DTYPES |= {"bf16": np.dtype(ml_dtypes.bfloat16), "pred": np.dtype("u4")}
DTYPES |= {"e4m3": np.dtype(ml_dtypes.float8_e4m3fn), "e5m2": np.dtype(ml_dtypes.float8_e5m2)}


def source(body, args, before=""):
    """%a0, %a1, ... are the arguments, %t the thread, %b the block and %s the start of dynamic shared memory.

    %s4 is the thread's own word there, and %g0, %g1, ... its own word of each array.
    """
    parameters, loads = [], []
    for index, argument in enumerate(args):
        if isinstance(argument, emulator.TensorMap):
            parameters.append(f".param .align 64 .b8 arg{index}[128]")
            loads.append(f"mov.b64 %a{index}, arg{index}; cvta.param.u64 %a{index}, %a{index};")
        else:
            parameters.append(f".param .u64 arg{index}")
            loads.append(f"ld.param.u64 %a{index}, [arg{index}]; mad.wide.u32 %g{index}, %t, 4, %a{index};")
    newline = "\n"
    return f""".version 8.8
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 pool[];
{before}
.visible .entry test({", ".join(parameters)}) {{
.reg .pred %p<16>; .reg .b16 %h<16>; .reg .b32 %r<200>, %t, %b, %s, %s4; .reg .b64 %d<32>, %a<8>, %g<8>;
mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mov.u32 %s, pool; mad.lo.u32 %s4, %t, 4, %s;
{newline.join(loads)}
{body}
ret;
}}
"""


def run(body, *args, threads=32, blocks=1, shared=4096, before="", **options):
    return emulator.launch(source(body, args, before), args, "test", blocks, threads, shared, **options)


def fault_of(body, *args, **options):
    with pytest.raises(emulator.Fault) as caught:
        run(body, *args, **options)
    return caught.value


def verdict(body, *args, **options):
    """The kind of fault, or "clean"."""
    try:
        run(body, *args, **options)
    except emulator.Fault as fault:
        return fault.kind
    return "clean"


def words(count=1024):
    return np.zeros(count, np.uint32)


def apply(instruction, result, *inputs):
    """Run `instruction` on each element: {0} is the result, of the type named, and {1}, {2}, ... are the inputs."""
    out = np.zeros(len(inputs[0]), DTYPES[result])
    lines, registers = [], []
    for index, array in enumerate((out, *inputs)):
        registers.append(f"%{'hhr.d'[array.itemsize // 2]}{index}")
        lines.append(f"mad.wide.u32 %g{index}, %r9, {array.itemsize}, %a{index};")
        lines += [f"ld.global.b{8 * array.itemsize} {registers[-1]}, [%g{index}];"] * (index > 0)
    lines.append(instruction.format("%p1" if result == "pred" else registers[0], *registers[1:]) + ";")
    lines += ["selp.u32 %r0, 1, 0, %p1;"] * (result == "pred")
    lines.append(f"st.global.b{8 * out.itemsize} [%g0], {registers[0]};")
    start = f"mad.lo.u32 %r9, %b, 64, %t; setp.ge.u32 %p0, %r9, {len(out)}; @%p0 exit;\n"
    run(
        start + "\n".join(lines),
        out,
        *map(np.ascontiguousarray, inputs),
        threads=64,
        blocks=-(-len(out) // 64),
        shared=0,
    )
    return out
