"""One step of bodies under gravity. The same source takes `Body` arrays as AoS, as `ptoc.soa` or as `ptoc.aosoa`."""

import ptoc
import ptoc.lang as pt

Vector = ptoc.record(x=pt.f32, y=pt.f32, z=pt.f32)
Body = ptoc.record(position=Vector, mass=pt.f32, velocity=Vector)


def plus(a, b, scale):
    """a + b * scale"""
    return pt.record(x=a.x + b.x * scale, y=a.y + b.y * scale, z=a.z + b.z * scale)


@ptoc.kernel(signature="moved: out record[N], bodies: record[N]", grid="cdiv(N, OWN)")
def nbody(moved, bodies, dt=0.01, softening=0.1, OWN: pt.const = 64, OTHERS: pt.const = 32):
    first = pt.block_id(0) * OWN
    body = pt.load(bodies, first, OWN)
    pull = pt.zeros((OTHERS, OWN), Vector)
    for start in range(0, bodies.shape[0], OTHERS):
        other = pt.load(bodies, start, OTHERS)[:, None]  # its velocity is never loaded; past the end, its mass is 0
        gap = plus(other.position, body.position, -1)
        nearness = pt.rsqrt(gap.x**2 + gap.y**2 + gap.z**2 + softening**2)
        pull = plus(pull, gap, other.mass * nearness**3)
    body.velocity = plus(body.velocity, pt.record(x=pull.x.sum(0), y=pull.y.sum(0), z=pull.z.sum(0)), dt)
    body.position = plus(body.position, body.velocity, dt)
    pt.store(moved, first, body)
