"""Compares the scratch memory of a training step of ViT-B/16 in Flax, with and without `swap`.

It only compiles the step, so it needs neither the weights nor that much memory.
"""

import jax
import jax.numpy as jnp
from flax import linen as nn

import jact

BATCH_SIZE, WIDTH, DEPTH, HEAD_COUNT, CLASS_COUNT = 64, 768, 12, 12, 1000
DTYPE = jnp.bfloat16


class GeluProjection(nn.Module):
    @nn.compact
    def __call__(self, hidden):
        return nn.Dense(WIDTH, dtype=DTYPE)(nn.gelu(hidden))


class Block(nn.Module):
    projection: type[nn.Module]

    @nn.compact
    def __call__(self, x, _):
        x += nn.MultiHeadDotProductAttention(HEAD_COUNT, dtype=DTYPE)(nn.LayerNorm(dtype=DTYPE)(x))
        hidden = nn.Dense(4 * WIDTH, dtype=DTYPE)(nn.LayerNorm(dtype=DTYPE)(x))
        return x + self.projection()(hidden), None


class VisionTransformer(nn.Module):
    projection: type[nn.Module] = GeluProjection

    @nn.compact
    def __call__(self, images):
        x = nn.Conv(WIDTH, (16, 16), 16, dtype=DTYPE)(images).reshape(len(images), -1, WIDTH)
        x += self.param("positions", nn.initializers.normal(), x.shape[1:]).astype(DTYPE)
        blocks = nn.scan(
            Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=DEPTH
        )
        x, _ = blocks(self.projection)(x, None)
        return nn.Dense(CLASS_COUNT)(nn.LayerNorm()(x).mean(1))


def measure_scratch_mib(model: nn.Module, transform=lambda loss: loss) -> float:
    def compute_loss(variables, images, labels):
        log_probabilities = nn.log_softmax(model.apply(variables, images))
        return -jnp.take_along_axis(log_probabilities, labels[:, None], -1).mean()

    images = jax.ShapeDtypeStruct((BATCH_SIZE, 224, 224, 3), DTYPE)
    labels = jax.ShapeDtypeStruct((BATCH_SIZE,), jnp.int32)
    variables = jax.eval_shape(model.init, jax.random.key(0), images)
    step = jax.jit(jax.grad(transform(compute_loss))).lower(variables, images, labels).compile()
    return step.memory_analysis().temp_size_in_bytes / 2**20


def main() -> None:
    model = VisionTransformer()
    edited = VisionTransformer(nn.remat(GeluProjection, prevent_cse=False))
    sizes = {
        "`jax.nn`": measure_scratch_mib(model),
        "`jax.nn`, edited to checkpoint GELU and the next matmul": measure_scratch_mib(edited),
        "`swap(loss)`": measure_scratch_mib(model, jact.swap),
        "`swap(loss, recompute=True)`": measure_scratch_mib(
            model, lambda loss: jact.swap(loss, recompute=True)
        ),
    }
    print("| ViT-B/16, bfloat16, batch 64 | Scratch MiB | `jax.nn` ÷ this |\n| --- | --- | --- |")
    for name, size in sizes.items():
        print(f"| {name} | {size:,.0f} | {sizes['`jax.nn`'] / size:.2f} |")
    assert sizes["`swap(loss, recompute=True)`"] < sizes["`swap(loss)`"] < sizes["`jax.nn`"]


if __name__ == "__main__":
    main()
