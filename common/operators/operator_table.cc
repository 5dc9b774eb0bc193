#include "common/operators/operator_table.h"

namespace probe {

std::span<const OperatorRow> OperatorTable() {
  using enum Fact;
  static constexpr OperatorRow kRows[] = {
      {kAllocates,
       "empty empty_like empty_strided empty_permuted new_empty new_empty_strided "
       "empty_quantized empty_affine_quantized empty_per_channel_affine_quantized resize "
       "resize_as resize_output empty_with_format"},
      {kImitatesFirst, "*_like new_*"},
      {kOverwritesInPlace,
       "copy fill zero uniform normal bernoulli random exponential cauchy geometric log_normal"},
      {kMoves,
       "*_copy fill full scalar_tensor tensor as_tensor masked_fill where index_fill "
       "fill_diagonal pad constant_pad_nd triu tril setitem index_put index_put_impl scatter "
       "masked_scatter put slice_scatter select_scatter all_gather_copy_in chunk_cat clone "
       "contiguous to type type_as float half bfloat16 double cpu cuda pin_memory cat concat "
       "stack repeat getitem index index_select select narrow split chunk split_with_sizes "
       "unbind reshape view_as flatten transpose t permute squeeze unsqueeze expand expand_as "
       "detach"},
      {kImitatesSecond, "type_as view_as expand_as to"},
      {kTakesUnfilled,
       "*split view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze expand "
       "expand_as broadcast_to t transpose permute movedim moveaxis swapaxes swapdims getitem "
       "select narrow chunk split_with_sizes unbind diagonal as_strided view_as_real "
       "view_as_complex detach setitem index_put index_put_impl index_copy index_fill scatter "
       "masked_scatter masked_fill fill_diagonal put"},
      {kMayReturnInput,
       "to type type_as double float half bfloat16 cpu cuda npu contiguous dropout"},
      {kPlaces, "to type cuda npu data_ptr get_device element_size stride is_contiguous"},
      {kTakesWeights, "linear bilinear embedding prelu conv* *_norm"},
      {kReadsEveryBuffer, "all_reduce allreduce reduce send isend"},
      {kOnlyReceives, "recv irecv recv_any_source"},

      {kUndeclaredView, "unsafe_view unsafe_split unsafe_split_with_sizes lift"},
      {kWritesRunningStatistics,
       "native_batch_norm cudnn_batch_norm miopen_batch_norm batch_norm_update_stats "
       "batch_norm_gather_stats batch_norm_gather_stats_with_counts"},

      {kAutocastsInside, "transformer_encoder_layer_fwd native_multi_head_attention"},
      {kSideEffects, "from_file print record_stream backward pin_memory cufft_*"},
      {kDescribesMemory,
       "is_set_to is_pinned has_same_storage_numel has_compatible_shallow_copy_type "
       "fused_sdp_choice use_cudnn_ctc_loss use_miopen_ctc_loss"},
      {kReadsStorage, "as_strided_copy as_strided_scatter reshape_alias_copy"},

      // Copies and constants.
      {kExact,
       "clone copy to_copy cat stack chunk_cat repeat flip roll rot90 tril triu fill zero zeros "
       "zeros_like new_zeros ones ones_like new_ones full full_like new_full scalar_tensor eye "
       "local_scalar_dense diag_embed block_diag constant_pad_nd reflection_pad1d "
       "reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d "
       "pixel_shuffle pixel_unshuffle channel_shuffle im2col complex conj_physical slice_scatter "
       "select_scatter diagonal_scatter slice_backward select_backward diagonal_backward "
       "split_with_sizes_copy"},
      // Selection.
      {kExact,
       "embedding index unsafe_index index_select gather take index_copy index_fill masked_fill "
       "masked_select masked_scatter where max min amax amin aminmax maximum minimum fmax fmin "
       "clamp clamp_min clamp_max sort topk kthvalue median nanmedian mode cummax cummin "
       "max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d "
       "unique unique2 unique_dim unique_consecutive nan_to_num"},
      // Arithmetic that cannot round.
      {kExact,
       "neg relu threshold threshold_backward hardtanh sign ceil floor trunc copysign nextafter "
       "heaviside"},
      // Unless they are told to accumulate, to reduce or to keep decimals.
      {kExact, "index_put index_put_impl unsafe_index_put put scatter round"},
      {kExactIfReal, "abs sgn"},
      {kConverts, "to_copy copy chunk_cat"},
      {kPointwise, "gelu gelu_backward"},
      {kReducesEachItem, "norm powsum max"},
      {kFusedOptimizer, "fused_adam fused_adamw fused_sgd fused_adagrad"},
      {kArithmetic, "add sub rsub mul div addcmul addcdiv lerp sqrt rsqrt reciprocal"},
      {kMultiplies, "mul imul rmul"},
      {kActivation,
       "gelu gelu_backward silu silu_backward mish mish_backward elu elu_backward softplus "
       "softplus_backward hardswish hardswish_backward hardsigmoid hardsigmoid_backward "
       "log_softmax"},
      {kMatrixProduct, "mm bmm addmm baddbmm addbmm mv addmv dot vdot grouped_mm"},
      {kScaledProduct, "scaled_mm"},
      {kUsesMatrixProducts,
       "addmm_activation trilinear euclidean_dist matmul_backward linalg_* -linalg_vector_norm "
       "cholesky* triangular_solve ormqr geqrf"},
      {kConvolution, "*convolution* *conv1d* *conv2d* *conv3d* conv_* slow_conv_*"},
      {kRecurrent, "rnn_* *_rnn *_rnn_* lstm lstm_* *_lstm *_lstm_* gru gru_* *_gru *_gru_*"},
      {kAttention, "*attention*"},
      {kFourier, "fft_*"},
      {kSumOfProducts, "convolution convolution_backward sum"},
      {kPlainSum, "sum mean nansum"},
      {kAccumulates, "cumsum linalg_vector_norm norm"},
      {kScattersSums, "embedding_dense_backward index_add scatter_add index_put index_put_impl"},
      {kRounds,
       "sum mean add sub rsub mul div reciprocal addcmul addcdiv lerp pow sqrt rsqrt mm bmm "
       "addmm cumsum exp exp2 expm1 log log2 log10 log1p sin cos tan atan sinh cosh tanh erf "
       "erfc lgamma sigmoid log_sigmoid softplus silu gelu softmax log_softmax logaddexp xlogy "
       "linalg_vector_norm"},

      {kPoolsMaximum,
       "max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d"},
      {kReturnsOnlyIndices, "argmax argmin"},
      {kOrders, "sort topk"},
      {kRunningExtreme, "cummax cummin"},
      {kPicksElement, "max min median nanmedian kthvalue mode"},
      {kGradientJumps,
       "*max_pool* max min amax amin aminmax maximum minimum fmax fmin cummax cummin sort msort "
       "topk kthvalue median nanmedian quantile nanquantile mode clamp* clip hardtanh relu6 "
       "threshold hardshrink softshrink"},
      {kOnlyDraws,
       "rand* uniform normal bernoulli exponential cauchy geometric log_normal multinomial "
       "poisson"},
      {kSteps, "round floor ceil trunc sign sgn heaviside floor_divide fake_quantize_*"},
      {kDecomposes, "svd eig symeig qr geqrf lu lu_factor* ldl_factor*"},
      {kOneResult,
       "embedding_bag embedding_bag_forward_only ctc_loss log_sigmoid_forward "
       "multilabel_margin_loss_forward linalg_det linalg_solve_ex linalg_lstsq"},
      {kTwoResults, "linalg_slogdet"},
      {kThreeResults,
       "mkldnn_rnn_layer cudnn_rnn miopen_rnn lstm_mps cudnn_batch_norm batch_norm_with_update "
       "batch_norm_no_update"},

      {kAbsoluteStandard, "mul add sub div leaky_relu reciprocal rsqrt rsub prelu_kernel"},
      {kBinaryStandard,
       "abs ceil floor masked_fill neg round sign tril triu fill gather histc "
       "max_pool3d_with_indices maximum minimum constant_pad_nd relu sort repeat topk to_copy "
       "clone"},
      {kUlpStandard, "addbmm addmm baddbmm trilinear bmm mm mv"},

      {kBounded,
       "add iadd radd sub isub rsub neg lerp addcmul gelu silu tanh sigmoid softplus sin cos erf "
       "dropout identity local_scalar_dense item"},
      {kReduction,
       "sum mean cumsum norm linalg_vector_norm avg_pool adaptive_avg_pool embedding "
       "embedding_dense index_add"},
      {kProduct,
       "mul imul rmul linear matmul mm bmm addmm baddbmm mv dot conv conv_transpose convolution"},
      {kBends, "relu leaky_relu abs clamp max_pool"},
      {kNormalises, "*norm"},
      {kSingular,
       "div idiv truediv itruediv rtruediv rdiv true_divide divide addcdiv reciprocal rsqrt log "
       "log2 log10 log1p logit pow rpow tan atan2 angle sign sgn round floor ceil trunc frac "
       "fmod mod remainder floordiv floor_divide normalize inverse cholesky svd qr det bernoulli "
       "poisson heaviside histc gumbel_softmax linalg* fused* *quant*"},
      {kDrawsRandomNumbers,
       "rand* *dropout* normal uniform bernoulli multinomial poisson exponential cauchy "
       "geometric log_normal gumbel_softmax rrelu"},
  };
  return kRows;
}

}  // namespace probe
