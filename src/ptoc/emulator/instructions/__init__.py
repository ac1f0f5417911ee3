"""One module for each family of PTX instructions. Importing a module registers its handlers."""

from ptoc.emulator.instructions import (  # noqa: F401
    async_copy,
    atomics,
    bits,
    bulk_copy,
    compare,
    control,
    convert,
    floats,
    integers,
    load_store,
    mbarrier,
    mma,
    tensor_copy,
    warp,
    wgmma,
    wmma,
)
