"""The APIs that msprobe 8.1.1 records. They decide which call is outermost, and so every name.

`name(_)` stands for both `name` and `name_`.
"""


def _names(text: str) -> list[str]:
    names = []
    for word in text.split():
        base = word.removesuffix("(_)")
        names += [base] if base == word else [base, base + "_"]
    return names


FUNCTIONAL = _names("""
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
    adaptive_max_pool1d_with_indices adaptive_max_pool2d adaptive_max_pool2d_with_indices
    adaptive_max_pool3d adaptive_max_pool3d_with_indices affine_grid alpha_dropout avg_pool1d
    avg_pool2d avg_pool3d batch_norm bilinear binary_cross_entropy
    binary_cross_entropy_with_logits celu(_) channel_shuffle conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d conv_transpose3d cosine_embedding_loss cosine_similarity
    cross_entropy ctc_loss dropout dropout1d dropout2d dropout3d elu(_) embedding embedding_bag
    feature_alpha_dropout fold fractional_max_pool2d fractional_max_pool2d_with_indices
    fractional_max_pool3d fractional_max_pool3d_with_indices gaussian_nll_loss gelu glu
    grid_sample group_norm gumbel_softmax hardshrink hardsigmoid hardswish hardtanh(_)
    hinge_embedding_loss huber_loss instance_norm interpolate kl_div l1_loss layer_norm
    leaky_relu(_) linear local_response_norm log_softmax logsigmoid lp_pool1d lp_pool2d
    lp_pool3d margin_ranking_loss max_pool1d max_pool1d_with_indices max_pool2d
    max_pool2d_with_indices max_pool3d max_pool3d_with_indices max_unpool1d max_unpool2d
    max_unpool3d mish mse_loss multi_head_attention_forward multi_margin_loss
    multilabel_margin_loss multilabel_soft_margin_loss nll_loss normalize one_hot pad
    pairwise_distance pdist pixel_shuffle pixel_unshuffle poisson_nll_loss prelu relu(_) relu6
    rrelu(_) scaled_dot_product_attention selu(_) sigmoid silu smooth_l1_loss soft_margin_loss
    softmax softmin softplus softshrink softsign tanh tanhshrink threshold(_)
    triplet_margin_loss triplet_margin_with_distance_loss unfold upsample upsample_bilinear
    upsample_nearest
""")

_TORCH_AND_TENSOR = _names("""
    abs(_) absolute acos(_) acosh(_) add addbmm addcdiv addcmul addmm addmv(_) addr all amax
    amin aminmax angle any arccos(_) arccosh(_) arcsin(_) arcsinh(_) arctan(_) arctan2
    arctanh(_) argmax argmin argsort argwhere asin(_) asinh(_) atan(_) atan2 atanh(_) baddbmm
    bernoulli bincount bitwise_and bitwise_not bitwise_or bitwise_xor bmm broadcast_to ceil(_)
    cholesky cholesky_inverse cholesky_solve chunk clamp(_) clamp_max(_) clamp_min(_) clip(_)
    copysign cos(_) cosh(_) count_nonzero cov cummax cummin cumprod cumsum deg2rad(_) det diag
    diag_embed diagflat diagonal diagonal_scatter diff digamma dist div divide dot dsplit eig eq
    equal erf(_) erfc(_) erfinv exp(_) exp2(_) expm1(_) fill_ fix(_) flatten flip fliplr flipud
    float_power floor(_) floor_divide fmax fmin fmod frac(_) frexp gather gcd(_) ge geqrf ger
    greater greater_equal gt hardshrink heaviside histc histogram hsplit hypot i0(_) igamma
    igammac index_add index_copy index_fill index_put(_) index_select inner inverse isclose
    isfinite isinf isnan isneginf isposinf kron kthvalue lcm(_) ldexp(_) le lerp less less_equal
    lgamma log(_) log10(_) log1p(_) log2(_) log_softmax logaddexp logaddexp2 logcumsumexp logdet
    logical_and logical_not logical_or logical_xor logit(_) logsumexp lstsq lt lu_solve
    masked_fill masked_scatter masked_select matmul matrix_exp matrix_power max maximum mean
    median min minimum mm mode moveaxis movedim msort mul multinomial multiply mv mvlgamma
    nan_to_num(_) nanmean nanmedian nanquantile nansum narrow narrow_copy ne neg(_) negative(_)
    nextafter nonzero norm not_equal outer permute pinverse polygamma pow prelu prod qr quantile
    rad2deg(_) ravel reciprocal(_) relu(_) remainder renorm repeat_interleave reshape resize_as_
    resolve_neg roll rot90 round(_) rsqrt(_) scatter scatter_add select sgn sigmoid(_) sign
    signbit sin(_) sinc(_) sinh(_) slogdet smm softmax solve sort split split_with_sizes sqrt(_)
    square(_) squeeze sspaddmm std stft sub subtract sum svd swapaxes swapdims symeig t take
    take_along_dim tan(_) tanh(_) tensor_split tile topk transpose triangular_solve tril triu
    true_divide trunc(_) unbind unflatten unique_consecutive unsafe_chunk unsafe_split
    unsafe_split_with_sizes unsqueeze var vdot vsplit where xlogy(_)
""")

TORCH = _TORCH_AND_TENSOR + _names("""
    _adaptive_avg_pool2d _add_relu(_) _aminmax _batch_norm_impl_index _convolution _foreach_norm
    _fused_adamw_ _softmax_backward_data adaptive_avg_pool1d adaptive_max_pool1d
    affine_grid_generator align_tensors alpha_dropout(_) arange atleast_1d atleast_2d atleast_3d
    avg_pool1d bartlett_window batch_norm_backward_elemt batch_norm_backward_reduce
    batch_norm_elemt batch_norm_gather_stats batch_norm_gather_stats_with_counts
    batch_norm_stats batch_norm_update_stats bilinear binary_cross_entropy_with_logits binomial
    blackman_window block_diag broadcast_tensors bucketize cartesian_prod cat cdist celu(_)
    chain_matmul channel_shuffle choose_qparams_optimized clone column_stack combinations concat
    concatenate constant_pad_nd conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d
    conv_transpose3d convolution cosine_embedding_loss cosine_similarity cross ctc_loss
    cumulative_trapezoid dropout(_) dsmm dstack einsum embedding embedding_bag embedding_renorm_
    empty empty_like eye feature_alpha_dropout(_) feature_dropout(_) frobenius_norm full
    full_like grid_sampler grid_sampler_2d grid_sampler_3d group_norm gru gru_cell
    hamming_window hann_window hinge_embedding_loss histogramdd hsmm hspmm hstack instance_norm
    isin istft kaiser_window kl_div layer_norm linalg.cholesky_ex linalg.cond linalg.cross
    linalg.det linalg.diagonal linalg.householder_product linalg.inv linalg.inv_ex
    linalg.ldl_factor linalg.ldl_factor_ex linalg.lstsq linalg.lu linalg.lu_factor
    linalg.lu_factor_ex linalg.matmul linalg.matrix_exp linalg.matrix_norm linalg.matrix_power
    linalg.matrix_rank linalg.multi_dot linalg.norm linalg.pinv linalg.qr linalg.slogdet
    linalg.solve linalg.solve_ex linalg.svd linalg.svdvals linalg.tensorsolve linalg.vander
    linalg.vecdot linalg.vector_norm linspace logspace lstm lstm_cell lu_unpack
    margin_ranking_loss matrix_rank max_pool1d max_pool1d_with_indices max_pool2d max_pool3d
    native_batch_norm native_group_norm native_layer_norm native_norm norm_except_dim normal
    nuclear_norm ones_like pairwise_distance pdist pixel_shuffle pixel_unshuffle poisson
    poisson_nll_loss polar range real row_stack rrelu(_) rsub saddmm scalar_tensor searchsorted
    selu(_) sparse_coo_tensor spmm stack std_mean tensordot threshold(_) trapz tril_indices
    triplet_margin_loss triu_indices vander var_mean vstack
""")

TENSOR = _TORCH_AND_TENSOR + _names("""
    __add__ __and__ __bool__ __div__ __eq__ __floordiv__ __ge__ __gt__ __iadd__ __iand__
    __idiv__ __ifloordiv__ __ilshift__ __imod__ __imul__ __ior__ __ipow__ __irshift__ __isub__
    __ixor__ __le__ __lshift__ __lt__ __matmul__ __mod__ __mul__ __ne__ __nonzero__ __or__
    __pow__ __radd__ __rdiv__ __rmod__ __rmul__ __ror__ __rpow__ __rshift__ __rsub__ __rxor__
    __setitem__ __sub__ __truediv__ __xor__ absolute_ add_ addbmm_ addcdiv_ addcmul_ addmm_
    addr_ adjoint align_as align_to allclose arctan2_ atan2_ baddbmm_ bernoulli_ bfloat16
    bitwise_and_ bitwise_left_shift(_) bitwise_not_ bitwise_or_ bitwise_right_shift(_)
    bitwise_xor_ bool byte cauchy_ cfloat char conj_physical copysign_ corrcoef cumprod_ cumsum_
    digamma_ div_ divide_ double eq_ erfinv_ expand expand_as exponential_ fill_diagonal_ float
    float_power_ floor_divide_ fmod_ ge_ geometric_ greater_ greater_equal_ gt_ half heaviside_
    hypot_ igamma_ igammac_ index_add_ index_copy_ index_fill_ int isreal le_ lerp_ less_
    less_equal_ lgamma_ log_normal_ logical_and_ logical_not_ logical_or_ logical_xor_ long lt_
    lu map2_ map_ masked_fill_ masked_scatter_ mul_ multiply_ mvlgamma_ ne_ nextafter_ normal_
    not_equal_ numpy orgqr ormqr polygamma_ pow_ put_ q_zero_point remainder_ renorm_ repeat
    reshape_as resize_ scatter_ scatter_add_ sgn_ short sign_ slice_scatter squeeze_ stride sub_
    sum_to_size swapdims_ t_ to transpose_ tril_ triu_ true_divide_ type_as unfold unique
    unsqueeze_ view_as
""")

DISTRIBUTED = _names("""
    _all_gather_base _reduce_scatter_base all_gather all_gather_into_tensor all_reduce
    all_to_all all_to_all_single batch_isend_irecv broadcast gather irecv isend recv reduce
    reduce_scatter reduce_scatter_tensor scatter send
""")

VF = ["lstm"]
