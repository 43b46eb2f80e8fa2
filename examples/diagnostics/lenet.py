"""Dead channels in a LeNet-style network, written in Flax Linen with no mention of jact.

python examples/diagnostics/lenet.py [output_directory]
"""

import digits
import figures
import jax
import numpy as np
import optax
from flax import linen as nn

from jact import diagnostics

TRAIN, TEST = digits.load_dataset()
STEPS = 600


class LeNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = x.reshape(-1, 8, 8, 1)
        for channels in (6, 16):
            x = nn.avg_pool(nn.relu(nn.Conv(channels, (3, 3))(x)), (2, 2), (2, 2))
        x = x.reshape(len(x), -1)
        for width in (120, 84):
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(10)(x)


def main():
    init, model = jax.jit(LeNet().init), jax.jit(LeNet().apply)
    loss, keys = digits.make_cross_entropy_loss(model), jax.random.split(jax.random.key(0), 4)
    optimizer = optax.adam(optax.piecewise_constant_schedule(0.04, {STEPS: 0.05}))
    params = init(keys[0], TRAIN[0])
    trained = digits.train(loss, optimizer, params, optimizer.init(params), TRAIN, keys[1], STEPS)
    params, opt_state = trained

    report = diagnostics.diagnose(loss, params, digits.iter_batches(TRAIN, 479))
    figures.save_figure(report.plot, "lenet")
    assert [site.dead.shape for site in report.sites] == [(6,), (16,), (120,), (84,)]
    assert report["Conv_1/relu"].dead.any()

    fresh = init(keys[2], TRAIN[0])
    revived = diagnostics.revive(report, params, fresh, optimizer=optimizer, opt_state=opt_state)
    np.testing.assert_allclose(model(revived[0], TRAIN[0]), model(params, TRAIN[0]), atol=1e-4)

    outcomes = []
    print("| | Dead units of 226 | Test accuracy |\n| --- | --- | --- |")
    for name, state in (("left alone", trained), ("revived", revived)):
        for key in jax.random.split(keys[3], 3):
            state = digits.train(loss, optimizer, *state, TRAIN, key, STEPS)
        sites = diagnostics.diagnose(model, state[0], [TRAIN[0]]).sites
        dead, accuracy = (
            sum(s.dead.sum() for s in sites),
            digits.compute_accuracy(model, state[0], TEST),
        )
        print(f"| {name} | {dead} | {accuracy:.1f}% |")
        outcomes.append((dead, accuracy))
    assert outcomes[1][0] < outcomes[0][0]
    assert abs(outcomes[1][1] - outcomes[0][1]) < 2


if __name__ == "__main__":
    main()
