# Paraphrased from Wu et al., "Autoformer: Decomposition Transformers with Auto-Correlation for Long-Term
# Series Forecasting" (NeurIPS 2021).
partial: true

axes:
  B: {en: Samples in the batch, zh: 批大小（样本数）}
  seq_len: {en: Past time steps that the model sees, zh: 输入的历史时间步数}
  label_len: {en: Known steps that the decoder starts from, zh: 解码器起始用的已知步数}
  pred_len: {en: Future time steps to forecast, zh: 要预测的未来时间步数}
  enc_in: {en: "Channels: the variables measured at each step", zh: 通道数，即每个时间步的变量个数}
  time_features: {en: Calendar features of each step, zh: 每个时间步的时间特征数}
  d_model: {en: Features of each step inside the model, zh: 模型内部每个时间步的特征维度}
  n_heads: {en: Heads that the features are split into, zh: 注意力头数}
  d_ff: {en: Features inside the feed-forward block, zh: 前馈网络的隐藏维度}
  moving_avg: {en: Width of the moving average's window, zh: 滑动平均的窗口宽度}
  top_k: {en: Lags that are kept, zh: 保留的时延个数}

pages:
  Autoformer.forward:
    summary:
      en: An encoder-decoder that separates trend from season at every step, and attends by lag.
      zh: 一种编码器-解码器结构：逐层分离趋势与季节分量，并按时延做注意力。
    tensors:
      x_enc: {en: The past, zh: 历史序列}
      x_mark_enc: {en: Calendar features of the past, zh: 历史的时间特征}
      x_dec: {en: Only its shape is used, zh: 只用到它的形状}
      x_mark_dec: {en: Calendar features of the decoder's steps, zh: 解码器各步的时间特征}
      return: {en: The forecast, zh: 预测结果}

  Autoformer.forecast:
    summary:
      en: Predicts the last `label_len` known steps and the `pred_len` after them.
      zh: 预测最后 `label_len` 个已知步及其后的 `pred_len` 步。
    paper:
      - says: {en: "The decoder starts from the decomposed recent past, extended by zeros for the season and by the mean for the trend.", zh: 解码器以分解后的近期历史为起点：季节分量补零，趋势分量补均值。}
        at: torch.cat([trend_init
        why: {en: The layers then only have to refine a plausible guess., zh: 之后各层只需在一个合理的初值上修正。}
      - says: {en: The forecast is the refined seasonal part plus the accumulated trend., zh: 预测值等于修正后的季节分量加上累积的趋势。}
        at: seasonal_part + trend_part

  Encoder.forward:
    summary: {en: A stack of encoder layers and a final norm., zh: 堆叠的编码器层，最后做一次归一化。}
    tensors:
      x: {en: The embedded past, zh: 嵌入后的历史序列}
      return[0]: {en: The encoded seasonal part of the past, zh: 编码后的历史季节分量}
    groups:
      - at: conv_layer(x)
        why:
          en: Distilling comes from the Informer. The Autoformer's own encoder has none, and keeps the length.
          zh: 蒸馏层来自 Informer。Autoformer 自己的编码器不含蒸馏，序列长度保持不变。

  EncoderLayer.forward:
    summary:
      en: Auto-correlation and a feed-forward block. After each, only the seasonal part goes on.
      zh: 自相关和前馈网络；每一步之后只保留季节分量。
    tensors:
      x: {en: The previous layer's seasonal part, zh: 上一层的季节分量}
      res: {en: This layer's seasonal part, zh: 本层的季节分量}
    paper:
      - says: {en: Auto-correlation takes the place of self-attention., zh: 用自相关机制取代自注意力。}
        at: self.attention(
        why: {en: "It relates whole shifted series, rather than single steps.", zh: 它关联的是平移后的整段序列，而不是单个时间步。}
      - says: {en: "The encoder models the seasonal part, and discards each trend.", zh: 编码器只建模季节分量，趋势被丢弃。}
        at: self.decomp1(
        why: {en: The trend is built up in the decoder., zh: 趋势由解码器负责累积。}

  AutoCorrelationLayer.forward:
    summary:
      en: Projects its inputs, correlates them head by head, and projects the merged heads back.
      zh: 对输入做投影，逐头计算自相关，再合并各头并投影回去。

  AutoCorrelation.forward:
    summary:
      en: Finds the lags at which queries and keys agree best, and mixes the values shifted by those lags.
      zh: 找出查询与键最相关的几个时延，再把按这些时延平移后的值加权求和。
    paper:
      - says: {en: The correlation at all lags follows from two FFTs and one inverse., zh: 两次 FFT 加一次逆变换即可得到所有时延上的相关值。}
        at: torch.fft.irfft
        why: {en: "It costs `L·log L`, where comparing every pair of steps costs `L²`.", zh: "复杂度为 `L·log L`，而逐对比较时间步需要 `L²`。"}

  AutoCorrelation.time_delay_agg_inference:
    summary: {en: "Mixes shifted values, with each sample's own best lags.", zh: 按每个样本各自的最佳时延平移值并加权求和。}
    tensors: &aggregation
      values: {en: "The values, with time last", zh: 值，时间轴在最后}
      corr: {en: The correlation at each lag, zh: 每个时延上的相关值}
      return: {en: The weighted sum of the shifted values, zh: 平移后值的加权和}
    paper:
      - says: {en: "The best `c·log L` lags are kept, and a softmax turns their scores into weights.", zh: "保留最好的 `c·log L` 个时延，并用 softmax 把得分变成权重。"}
        at: torch.topk
        why: {en: A lag with a high score is a likely period., zh: 得分高的时延很可能就是周期。}

  AutoCorrelation.time_delay_agg_training:
    summary: {en: "Mixes shifted values, with the same lags for the whole batch.", zh: 整个批次共用同一组时延，平移值并加权求和。}
    tensors: *aggregation

  my_Layernorm.forward:
    summary: {en: "Layer norm for a seasonal part, whose mean over time should be zero.", zh: 用于季节分量的层归一化，使其在时间轴上的均值为零。}
    tensors:
      return: {en: Each feature has mean zero over time, zh: 每个特征在时间轴上的均值为零}
    groups:
      - at: x_hat - bias
        why:
          en: Layer norm treats each step by itself, so a feature can keep a constant offset along time. An offset is trend, and does not belong in a seasonal part.
          zh: 层归一化逐时间步进行，某个特征仍可能沿时间轴保留一个常数偏移。偏移属于趋势，不应留在季节分量里。

  ConvLayer.forward:
    summary: {en: "The Informer's distilling step, which roughly halves the length.", zh: Informer 的蒸馏层，把序列长度大约减半。}

  DataEmbedding_wo_pos.forward:
    summary: {en: "Embeds the values and the calendar features, with no positional term.", zh: 对数值和时间特征做嵌入，不含位置编码。}

  TokenEmbedding.forward:
    summary: {en: Embeds each step together with its two neighbours., zh: 把每个时间步连同前后相邻两步一起嵌入。}

  TimeFeatureEmbedding.forward:
    summary: {en: Embeds each step's calendar features., zh: 嵌入每个时间步的时间特征。}

  Decoder.forward:
    summary:
      en: Refines the seasonal part layer by layer, and adds each layer's trend to the running one.
      zh: 逐层修正季节分量，并把每层分出的趋势累加起来。
    tensors:
      x: {en: The embedded seasonal guess, zh: 嵌入后的季节分量初值}
      cross: {en: The encoder's output, zh: 编码器的输出}
      trend: {en: The trend so far, zh: 目前累积的趋势}

  DecoderLayer.forward:
    summary:
      en: Self-correlation, cross-correlation and a feed-forward block. Each gives up its trend.
      zh: 自相关、互相关和前馈网络；每一步都分出一份趋势。
    paper:
      - says: {en: Each decomposition's trend is projected and added to the running trend., zh: 每次分解得到的趋势经投影后累加到总趋势上。}
        at: trend1 + trend2 + trend3
        why: {en: "Here the three share one projection, and so are summed first.", zh: 这里三份趋势共用一个投影，所以先求和再投影。}

  series_decomp.forward:
    summary: {en: "Splits a series into its seasonal part and its trend, which add up to the series.", zh: 把序列分成季节分量和趋势，两者之和等于原序列。}
    tensors:
      x: {en: The series, zh: 原序列}
      seasonal: {en: What is left without the trend, zh: 去掉趋势后的剩余部分}
      trend: {en: The moving average, zh: 滑动平均}

  moving_avg.forward:
    summary: {en: Smooths a series along time and keeps its length., zh: 沿时间轴平滑序列，长度不变。}

comments:
  The Autoformer's encoder by itself.:
    zh: 单独的 Autoformer 编码器。
  "Predicts the last `label_len` known steps and the `pred_len` after them.":
    zh: "预测最后 `label_len` 个已知步及其后的 `pred_len` 步。"
  "A first guess at the future: the trend stays at the mean, and there is no season.":
    zh: 未来的初值：趋势取历史均值，季节分量取零。
  Encode the past.:
    zh: 编码历史序列。
  Refine the guess.:
    zh: 在初值上逐层修正。
  "Forecasts `pred_len` steps. `x_dec` supplies only a shape.":
    zh: "预测 `pred_len` 步；`x_dec` 只提供形状。"
  "Mixes shifted values, with the same lags for the whole batch.":
    zh: 整个批次共用同一组时延，平移值并加权求和。
  Keep the lags that score best on average over the batch.:
    zh: 保留整个批次上平均得分最高的时延。
  Step t receives the value of step (t + lag) mod L.:
    zh: 第 t 步取其后相隔一个时延的值，越过末尾则绕回开头。
  "Mixes shifted values, with each sample's own best lags.":
    zh: 按每个样本各自的最佳时延平移值并加权求和。
  Keep each sample's best lags.:
    zh: 保留每个样本各自得分最高的时延。
  Bring keys and values to the length of the queries.:
    zh: 把键和值对齐到查询的长度。
  A product of spectra gives the correlation at every lag at once.:
    zh: 频谱相乘，一次得到所有时延上的相关值。
  Mix the values at the best lags.:
    zh: 按得分最高的时延聚合值。
  "Project, then split into heads.":
    zh: 先投影，再拆成多头。
  "Merge the heads, then project.":
    zh: 先合并各头，再投影。
  A convolution of kernel 1 is a linear layer applied to each step.:
    zh: 核大小为 1 的卷积，相当于对每个时间步做同一个线性变换。
  Distilling shortens the series after each layer but the last.:
    zh: 除最后一层外，每层之后都用蒸馏缩短序列。
  Keys and values come from the encoder.:
    zh: 键和值来自编码器。
  Sum the three trends and project them to the output channels.:
    zh: 把三份趋势相加，再投影到输出通道。
  Published checkpoints hold a positional table that the model never reads.:
    zh: 已发布的检查点里有一张位置编码表，但模型从不读取它。
  "Repeat the first and last step, so that the ends have full windows too.":
    zh: 复制首尾两步，使两端也有完整的窗口。
  "Pooling slides along the last axis, so time goes there and back.":
    zh: 池化沿最后一个轴滑动，所以先把时间轴换到最后，算完再换回。
