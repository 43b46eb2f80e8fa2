"""Implementations of jact's functions that are outside the namespaces which `jact.get` covers."""

# Markdown sentences by function name.
COUNTERPARTS = {
    "entmax": "The `entmax` package for PyTorch has it as `entmax.entmax_bisect`.",
    "entmax15": "The `entmax` package for PyTorch has it as `entmax.entmax15`.",
    "entmax_loss": "The `entmax` package for PyTorch has it as `entmax.entmax_bisect_loss`.",
    "log_cosh": (
        "TensorFlow Probability has it as `tfp.math.log_cosh`. `keras.losses.log_cosh` is its "
        "mean over the differences between predictions and targets."
    ),
    "logit": "JAX has it as `jax.scipy.special.logit`, and PyTorch as `torch.logit`.",
    "sine": "It is `sin(omega * x)` in any framework.",
    "snake": (
        "Hugging Face Transformers has it as layers of individual models: `Snake1d` in DAC, and "
        "`SnakeBeta` in Qwen2.5-Omni."
    ),
    "soft_cap": (
        "Hugging Face Transformers computes it inside individual models. In Gemma 2, `cap` is the "
        "configuration's `final_logit_softcapping`."
    ),
    "softplus_inverse": "TensorFlow Probability has it as `tfp.math.softplus_inverse`.",
    "star_relu": (
        "timm has it as `timm.models.metaformer.StarReLU`, whose scale and bias are trained and "
        "start at 1 and 0."
    ),
}
