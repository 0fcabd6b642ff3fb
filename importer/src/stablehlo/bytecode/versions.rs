//! The operations of StableHLO's portable form, whose names end in a version.

/// The attributes of each, in the order in which a file lists them without their names.
const ATTRIBUTES: &[(&str, &str)] = &[
    ("batch_norm_grad_v1", "epsilon feature_index"),
    ("batch_norm_inference_v1", "epsilon feature_index"),
    ("batch_norm_training_v1", "epsilon feature_index"),
    ("broadcast_in_dim_v1", "broadcast_dimensions"),
    ("broadcast_v1", "broadcast_sizes"),
    ("call_v1", "callee"),
    ("cholesky_v1", "lower"),
    ("compare_v1", "compare_type comparison_direction"),
    ("composite_v1", "composite_attributes decomposition name version"),
    ("composite_v2", "composite_attributes decomposition name version"),
    ("concatenate_v1", "dimension"),
    ("constant_v1", "value"),
    (
        "convolution_v1",
        "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
         input_spatial_dimensions kernel_input_feature_dimension \
         kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
         output_batch_dimension output_feature_dimension output_spatial_dimensions padding \
         precision_config rhs_dilation window_reversal window_strides",
    ),
    (
        "custom_call_v1",
        "api_version backend_config call_target_name called_computations has_side_effect \
         operand_layouts output_operand_aliases result_layouts",
    ),
    (
        "custom_call_v2",
        "api_version backend_config call_target_name called_computations has_side_effect \
         operand_layouts output_operand_aliases result_layouts result_tilings",
    ),
    (
        "dot_general_v1",
        "lhs_batching_dimensions lhs_contracting_dimensions precision_config \
         rhs_batching_dimensions rhs_contracting_dimensions",
    ),
    (
        "dot_general_v2",
        "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions \
         lhs_component_count lhs_contracting_dimensions lhs_precision_type \
         num_primitive_operations precision_config rhs_batching_dimensions rhs_component_count \
         rhs_contracting_dimensions rhs_precision_type",
    ),
    ("dot_v1", "precision_config"),
    (
        "dynamic_broadcast_in_dim_v1",
        "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions",
    ),
    (
        "dynamic_conv_v1",
        "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
         input_spatial_dimensions kernel_input_feature_dimension \
         kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
         output_batch_dimension output_feature_dimension output_spatial_dimensions padding \
         precision_config rhs_dilation window_reversal window_strides",
    ),
    (
        "dynamic_conv_v2",
        "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
         input_spatial_dimensions kernel_input_feature_dimension \
         kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
         output_batch_dimension output_feature_dimension output_spatial_dimensions \
         precision_config rhs_dilation window_reversal window_strides",
    ),
    (
        "dynamic_gather_v1",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map",
    ),
    (
        "dynamic_gather_v2",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims \
         operand_batching_dims start_index_map start_indices_batching_dims",
    ),
    ("dynamic_iota_v1", "iota_dimension"),
    ("dynamic_slice_v1", "slice_sizes"),
    ("einsum_v1", "einsum_config"),
    ("fft_v1", "fft_length fft_type"),
    ("func_v1", "arg_attrs function_type res_attrs sym_name sym_visibility"),
    (
        "gather_v1",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes \
         start_index_map",
    ),
    (
        "gather_v2",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims \
         operand_batching_dims slice_sizes start_index_map start_indices_batching_dims",
    ),
    ("get_dimension_size_v1", "dimension"),
    ("get_tuple_element_v1", "index"),
    ("iota_v1", "iota_dimension"),
    ("map_v1", "dimensions"),
    ("pad_v1", "edge_padding_high edge_padding_low interior_padding"),
    ("reduce_v1", "dimensions"),
    ("reduce_precision_v1", "exponent_bits mantissa_bits"),
    (
        "reduce_window_v1",
        "base_dilations padding window_dilations window_dimensions window_strides",
    ),
    ("reverse_v1", "dimensions"),
    ("rng_bit_generator_v1", "rng_algorithm"),
    ("rng_v1", "rng_distribution"),
    (
        "scatter_v1",
        "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims \
         unique_indices update_window_dims",
    ),
    (
        "scatter_v2",
        "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims \
         scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices \
         update_window_dims",
    ),
    ("select_and_scatter_v1", "padding window_dimensions window_strides"),
    ("set_dimension_size_v1", "dimension"),
    ("slice_v1", "limit_indices start_indices strides"),
    ("sort_v1", "dimension is_stable"),
    ("transpose_v1", "permutation"),
    ("triangular_solve_v1", "left_side lower transpose_a unit_diagonal"),
];

/// Their second version adds an accuracy hint.
const WITH_ACCURACY: &str = "cbrt cosine exponential_minus_one exponential log_plus_one logistic \
    log rsqrt sine sqrt tan tanh";

pub(super) fn attribute_names(name: &str) -> Option<impl Iterator<Item = &'static str>> {
    let name = name.strip_prefix("vhlo.")?;
    let is_accurate = name
        .strip_suffix("_v2")
        .is_some_and(|stem| WITH_ACCURACY.split(' ').any(|own| own == stem));
    let names = ATTRIBUTES.iter().find(|row| row.0 == name).map(|row| row.1);
    Some(names.or(is_accurate.then_some("result_accuracy"))?.split(' '))
}

/// The name in StableHLO. A version that is not known keeps its own, and so is refused.
pub(super) fn plain_name(name: &str) -> String {
    let parts = name.strip_prefix("vhlo.").and_then(|name| name.rsplit_once("_v"));
    match parts.filter(|&(_, version)| version == "1" || attribute_names(name).is_some()) {
        Some((stem @ ("func" | "call"), _)) => format!("func.{stem}"),
        Some((stem, _)) => format!("stablehlo.{stem}"),
        None => name.to_owned(),
    }
}
