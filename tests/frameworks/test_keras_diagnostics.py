"""Keras models are diagnosed and revived, with their sites named after their layers."""

import re
from pathlib import Path

import jax
import keras
import numpy as np
import optax

from jact import diagnostics

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "diagnostics.md"


def test_guide_example_reports_expected_site():
    section = GUIDE.read_text("utf-8").partition("## Keras")[2]
    namespace = {}
    exec(re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1], namespace)
    assert [site.name for site in namespace["report"].sites] == ["hidden/relu"]


def bind_weights(model):
    params = {variable.path: variable.value for variable in model.trainable_variables}
    state = [variable.value for variable in model.non_trainable_variables]

    def apply_model(params, x):
        weights = [params[variable.path] for variable in model.trainable_variables]
        return model.stateless_call(weights, state, x, training=True)[0]

    return params, apply_model


def test_keras_prelu_has_no_dead_unit():
    bias = keras.initializers.Constant(10.0)
    layers = keras.Input((3,)), keras.layers.Dense(4, bias_initializer=bias), keras.layers.PReLU()
    params, apply_model = bind_weights(keras.Sequential(list(layers)))
    (site,) = diagnostics.diagnose(apply_model, params, [np.ones((2, 3), np.float32)]).sites
    assert not site.dead.any()


def test_every_activation_of_mobilenet_v3_is_revivable():
    model = keras.applications.MobileNetV3Small((32, 32, 3), weights=None, classes=4)
    params, apply_model = bind_weights(model)
    images = jax.ShapeDtypeStruct((2, 32, 32, 3), np.float32)
    # A site that cannot be revived is a warning, which fails the test.
    tx = diagnostics.reviving(
        optax.sgd(0.1), apply_model, lambda _: params, images, key=jax.random.key(0)
    )
    _, stats = jax.eval_shape(diagnostics.watch(apply_model), params, images)
    sizes = [counts.samples.size for counts in stats.values() if counts.kind == "units"]
    assert (len(sizes), jax.eval_shape(tx.init, params).sums.shape) == (42, (3, sum(sizes)))
