"""Runs a call on the GPU, in a form that can run again on other arrays of the same layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ptoc.runtime import cuda
from ptoc.runtime.arrays import Array
from ptoc.runtime.launch import Launch
from ptoc.runtime.libraries import stream_finder
from ptoc.runtime.work import Work

Pointers = Sequence[int]


class Template:
    """One launch, with each address kept as an offset into one of `roots`. It keeps none of those alive."""

    def __init__(self, launch: Launch, device: cuda.Device, roots: Sequence[Array], stream: Callable[[], int]) -> None:
        binary = launch.binary
        self._launcher = partial(
            device.launcher, device.function(binary), launch.grid, (binary.threads, 1, 1), binary.shared_bytes
        )
        self._stream = stream
        self._captured: list[Array] = []  # arrays that are no argument's: they never move, and must stay
        self._parameters = [
            self._address(each, roots) if isinstance(each, Array) else each.tobytes()
            for each in launch.parameters(launch.call)
        ]

    def at(self, pointers: Pointers) -> Callable[[], None]:
        """A function that launches it on roots at these addresses."""
        packed = [each if isinstance(each, bytes) else each(pointers) for each in self._parameters]
        return self._launcher(packed, self._stream)

    def _address(self, array: Array, roots: Sequence[Array]) -> bytes | Callable[[Pointers], bytes]:
        if not array.size:
            return _pointer(0)
        for index, root in enumerate(roots):
            if array.pointer in root.span:
                offset = array.pointer - root.pointer
                return lambda pointers: _pointer(pointers[index] + offset)
        self._captured.append(array)
        return _pointer(array.pointer)


def templates(work: Work, roots: Sequence[Array] = ()) -> list[Template]:
    """Loads the code of each launch that has blocks."""
    assert work.device is not None
    device, stream = cuda.device(work.device), stream_finder(work.arrays)
    return [Template(launch, device, roots, stream) for launch in work.launches if not launch.is_empty]


def runner(work: Work) -> Callable[[], None]:
    """A function that queues the work each time that it is called."""
    launches = [template.at(()) for template in templates(work)]

    def run(_keep: Work = work) -> None:
        for launch in launches:
            launch()

    return run


def run_on_gpu(work: Work) -> None:
    runner(work)()


def _pointer(address: int) -> bytes:
    return address.to_bytes(8, "little")
