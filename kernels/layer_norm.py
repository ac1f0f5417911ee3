"""Layer normalisation of each row. Try: ptoc run kernels/layer_norm.py:layer_norm M=10 N=300"""

import ptoc
import ptoc.lang as pt


@ptoc.kernel(signature="y: out f16[M, N], x: f16[M, N], weight: f16[N], bias: f16[N]", grid="M")
def layer_norm(y, x, weight, bias, eps=1e-5):
    row, n = pt.block_id(0), pt.static(x.shape[1])  # a tile may have any size, so it is exactly one row
    values = pt.load(x[row], 0, n).astype(pt.f32)
    centred = values - values.mean()
    normal = centred * pt.rsqrt((centred * centred).mean() + eps)
    pt.store(y[row], 0, normal * pt.load(weight, 0, n) + pt.load(bias, 0, n))
