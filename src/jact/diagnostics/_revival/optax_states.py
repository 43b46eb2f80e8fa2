"""The reset policy of each field of Optax's states, which applies when a weight is replaced."""

import enum


class ResetPolicy(enum.Enum):
    # Momentum, or a copy of the parameters: what `optimizer.init` gives.
    INITIAL = enum.auto()
    # A second moment, which divides the updates. It is derived from the layer's.
    SCALE = enum.auto()
    # Adafactor's scales: averages over a weight's largest axis, and over its second largest.
    ROW_SCALE = enum.auto()
    COLUMN_SCALE = enum.auto()
    # State that is not specific to one weight.
    KEEP = enum.auto()


# Each state's class, and its fields for each `ResetPolicy`.
_STATES = {
    "ApplyEvery": {"INITIAL": "grad_acc"},
    "COCOBState": {"INITIAL": "init_particles cumulative_gradients scale subgradients reward"},
    "DAdaptAdamWState": {"INITIAL": "exp_avg grad_sum", "SCALE": "exp_avg_sq"},
    "EmaState": {"INITIAL": "ema"},
    "FactoredState": {"SCALE": "v", "ROW_SCALE": "v_row", "COLUMN_SCALE": "v_col"},
    "InjectHyperparamsState": {"KEEP": "hyperparams"},
    "InjectStatefulHyperparamsState": {"KEEP": "hyperparams hyperparams_states"},
    "MomoAdamState": {"INITIAL": "exp_avg", "SCALE": "exp_avg_sq"},
    "MomoState": {"INITIAL": "exp_avg"},
    "MultiStepsState": {"INITIAL": "acc_grads"},
    "MuonState": {"INITIAL": "mu", "KEEP": "ns_coeffs"},
    "ProdigyState": {"INITIAL": "exp_avg grad_sum params0", "SCALE": "exp_avg_sq"},
    "SAMState": {"INITIAL": "cache"},
    "ScaleByAdaDeltaState": {"INITIAL": "e_x", "SCALE": "e_g"},
    "ScaleByAdamState": {"INITIAL": "mu", "SCALE": "nu"},
    "ScaleByAdanState": {"INITIAL": "m v g", "SCALE": "n"},
    "ScaleByAdemamixState": {"INITIAL": "m1 m2", "SCALE": "nu"},
    "ScaleByAmsgradState": {"INITIAL": "mu", "SCALE": "nu nu_max"},
    "ScaleByBeliefState": {"INITIAL": "mu", "SCALE": "nu"},
    "ScaleByLionState": {"INITIAL": "mu"},
    "ScaleByNovogradState": {"INITIAL": "mu"},
    "ScaleByOptimisticGradientState": {"INITIAL": "previous_gradient"},
    "ScaleByRStdDevState": {"INITIAL": "mu", "SCALE": "nu"},
    "ScaleByRStdDevWithCountState": {"INITIAL": "mu", "SCALE": "nu"},
    "ScaleByRmsState": {"SCALE": "nu"},
    "ScaleByRmsWithCountState": {"SCALE": "nu"},
    "ScaleByRpropState": {"INITIAL": "step_sizes prev_updates"},
    "ScaleByRssState": {"SCALE": "sum_of_squares"},
    # Its accumulators include the current gradient in full, so no step exceeds the rate.
    "ScaleBySM3State": {"INITIAL": "nu", "KEEP": "mu"},
    "ScaleBySimplifiedAdEMAMixState": {"INITIAL": "m", "SCALE": "n"},
    "ScheduleFreeState": {"INITIAL": "z"},
    "TraceState": {"INITIAL": "trace"},
}


def get_reset_policy(state: type, field: str) -> ResetPolicy | None:
    """None for a field that is not known to hold arrays."""
    known = _STATES.get(state.__name__, {}) if state.__module__.startswith("optax.") else {}
    return next(
        (ResetPolicy[name] for name, fields in known.items() if field in fields.split()), None
    )
