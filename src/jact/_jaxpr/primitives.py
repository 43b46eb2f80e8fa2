"""Groups of operations, by the names that `Equation.primitive_name` gives them."""


def parse_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These run one subjaxpr, once, on their own operands.
CALLS = parse_names("jit call checkpoint custom_rule")
CONTROL_FLOW = CALLS | parse_names("scan while cond shard_map")
# These run code that has no jaxpr, or none that can be run outside them.
FOREIGN = parse_names("pallas_call pure_callback io_callback ffi_call")

COPIES = parse_names(
    """copy copy_p name device_put sharding_constraint layout_constraint reshard
    optimization_barrier xla_metadata_value"""
)
CASTS = parse_names("convert_element_type reduce_precision stop_gradient pvary")
COMPARISONS = parse_names("ge gt le lt")
ELEMENTWISE = (
    CASTS
    | COMPARISONS
    | parse_names(
        """abs acos acosh add add_any and asin asinh atan atan2 atanh bitcast_convert_type cbrt
        ceil clamp complex conj cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor fma
        imag integer_pow is_finite jact_elementwise jact_product lgamma log log1p logistic max min
        mul ne neg nextafter not one_minus_square or pow real rem round rsqrt select_n shift_left
        shift_right_arithmetic shift_right_logical sign sin sinh sqrt square sub tan tanh xor"""
    )
)
PRODUCTS = parse_names("dot_general conv_general_dilated ragged_dot_general")
REDUCTIONS = parse_names("reduce reduce_sum reduce_max reduce_min reduce_prod reduce_and reduce_or")
POOLS = parse_names("reduce_window reduce_window_sum reduce_window_max reduce_window_min")
SELECTORS = parse_names("top_k argmax")
# After these, every device holds the same value.
ALL_REDUCES = parse_names("psum psum_invariant pmax pmin")
ALL_GATHERS = parse_names("all_gather all_gather_invariant")
# These move elements and compute nothing.
LAYOUTS = (
    COPIES
    | CASTS
    | parse_names(
        "broadcast_in_dim concatenate reshape rev slice split squeeze stack transpose unstack"
    )
)
