"""How compile time and memory grow with the length of a PTO program.

    python bench/scaling.py [BUNDLES ...]

Each length is compiled in a process of its own, with an empty cache. Times are CPU seconds, imports aside.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from importlib import import_module

import numpy as np

import ptoc

HEAD = """#@kernel chain(y: out f32[R, 64], x: f32[R, 64], R: i64)
chain:
    C.BSTART.STD
    ssrget 0x26, ->t
    add a0, t#1<<11, ->a0
    add a1, t#1<<11, ->a1
    lui 2, ->s0
"""
SHAPE = "    C.B.DIMI 64, ->lb0\n    C.B.DIMI 8, ->lb1\n"
# Five bundles: a load, a reduction, a broadcast, a store, and a step of both pointers.
GROUP = f"""    BSTART.TLOAD FP32
{SHAPE}    B.IOT mask=1111, last, ->t<2KB>
    B.IOR [a1, s1], []
    BSTART.SFU TROWMAX, FP32
{SHAPE}    B.IOT t#1, mask=1111, last, ->u<128B>
    BSTART.SFU TROWEXPANDSUB, FP32
{SHAPE}    B.IOT t#1, u#1, mask=1111, last, ->t<2KB>
    BSTART.TSTORE FP32
{SHAPE}    B.IOT t#1, mask=1111, last
    B.IOR [a0, s1], []
    C.BSTART.STD
    add a0, s0, ->a0
    add a1, s0, ->a1
"""


def program(bundles):
    return HEAD + "    addi zero, 256, ->s1\n" + GROUP * (bundles // 5) + "    C.BSTART.STD RET\n    c.setc.tgt ra\n"


def measure(bundles):
    for module in ("ptoc.pipeline", "ptoc.frontend.assembly", "ptoc.runtime.kernel"):
        import_module(module)
    text, arrays = program(bundles), np.zeros((2, bundles // 5 * 32, 64), np.float32)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    ptoc.parse(text).compile(*arrays)
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main():
    if sys.argv[1:2] == ["--one"]:
        return print(json.dumps(measure(int(sys.argv[2]))))
    print("| Bundles | Seconds | Microseconds a bundle | MiB |\n|--:|--:|--:|--:|")
    for bundles in map(int, sys.argv[1:] or (1000, 3000, 10000)):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, __file__, "--one", str(bundles)]
            seconds, memory = json.loads(subprocess.check_output(command, env=os.environ | {"PTOC_CACHE_DIR": cache}))
        print(f"| {bundles} | {seconds:.2f} | {1e6 * seconds / bundles:.0f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
