"""Writes PTO assembly for the tests."""

import ptoc
from ptoc.isa.operations import OPERATIONS

RETURN = "C.BSTART.STD RET\nc.setc.tgt ra"


def scalars(*instructions, start=""):
    return "\n".join([f"C.BSTART.STD {start}", *instructions])


def constant(register, number):
    """Instructions that put any 64-bit number in a register."""
    low, high = number % 2**32, number % 2**64 >> 32
    return f"hl.lui {high}, ->{register}\nhl.liu {low}, ->t\nor {register}, t#1, ->{register}"


def bundle(name, dtype, dims=(), tiles="", ior=None, datr=None, mask="1111", fpatr=None):
    """A tile bundle in the long form.

    `dims` are LB0, LB1 and LB2: numbers, registers or None. `tiles` is like "T#1 S0 ->U<1KB>", where an operand may
    end in @ and the operands of its B.SUBVIEW or B.ASSEMBLE, after the source's number and without spaces.
    """
    operation = OPERATIONS[name]
    lines = [f"BSTART.{operation.engine} {name}, {getattr(dtype, 'isa_name', dtype)}"]
    lines += [f"B.DATR {datr}"] * (datr is not None)
    if operation.family == "matrix" or fpatr:
        lines.append("B.FPATR " + ", ".join(map(str, [*(fpatr or ()), *[0] * 10][:10])))
    for index, size in enumerate(dims):
        if size is not None:
            is_register = any(map(str.isalpha, str(size)))
            lines.append(f"B.DIM {size}, 0, ->lb{index}" if is_register else f"B.DIM zero, {size}, ->lb{index}")
    operands = [operand.partition("@")[::2] for operand in tiles.split()]
    local = [index for index, (operand, _) in enumerate(operands) if not operand.removeprefix("->").startswith("S")]
    for index, (operand, modifier) in enumerate(operands):
        last = ", last" * (local[-1:] == [index])
        is_source = not operand.startswith("->")
        binder = f"{operand}, mask={mask}{last}" if is_source else f"mask={mask}{last}, {operand}"
        lines.append(f"{'B.IOT' if index in local else 'B.IOS'} {binder}")
        lines += [f"B.SUBVIEW 0,{modifier}" if is_source else f"B.ASSEMBLE {modifier}"] * bool(modifier)
    return "\n".join(lines + [f"B.IOR [{ior}], []"] * (ior is not None))


def source(signature, *parts):
    return "\n".join([f"#@kernel test({signature})", "test:", *parts, RETURN, ""])


def kernel(signature, *parts):
    return ptoc.parse(source(signature, *parts))


def per_pe(**steps):
    """A scalar bundle that moves each of these registers on by so many bytes for each PE."""
    moves = (f"hl.miadd {register}, u#1, {step}, ->{register}" for register, step in steps.items())
    return scalars("ssrget 0x26, ->u", *moves)
