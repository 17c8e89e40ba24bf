# Paraphrased from Zeng et al., "Are Transformers Effective for Time Series Forecasting?" (AAAI 2023).
partial: true

axes:
  B: {en: Samples in the batch, zh: 批大小（样本数）}
  seq_len: {en: Past time steps that the model sees, zh: 输入的历史时间步数}
  pred_len: {en: Future time steps to forecast, zh: 要预测的未来时间步数}
  label_len: {en: Known steps that a decoder would start from; DLinear has none, zh: 解码器起始用的已知步数；DLinear 没有解码器}
  enc_in: {en: "Channels: the variables measured at each step", zh: 通道数，即每个时间步的变量个数}
  time_features: {en: Calendar features of each step; not used, zh: 每个时间步的时间特征数，未使用}
  moving_avg: {en: Width of the moving average's window, zh: 滑动平均的窗口宽度}

pages:
  DLinear.forward:
    tensors:
      x_enc: {en: "The past: one row per time step, one column per channel", zh: 历史序列：每行一个时间步，每列一个变量}
      x_mark_enc: {en: Calendar features of the past; not used, zh: 历史的时间特征，未使用}
      x_dec: {en: A decoder's input; not used, zh: 解码器输入，未使用}
      x_mark_dec: {en: Calendar features of the future; not used, zh: 未来的时间特征，未使用}
      return: {en: The forecast, zh: 预测结果}
    summary:
      en: Forecasts the seasonal part and the trend with one linear map each, and adds the two.
      zh: 对季节分量和趋势分量各做一次线性预测，再把两者相加。

  DLinear.encoder:
    summary:
      en: Decomposes the past and maps each part to the future.
      zh: 分解历史序列，再把每个分量映射到未来。
    tensors:
      x: {en: "The past: one row per time step", zh: 历史序列：每行一个时间步}
      return: {en: "The forecast: one row per future step", zh: 预测结果：每行一个预测步}
    groups:
      - at: self.decompsition(x)
        why:
          en: A slow trend and the swings around it follow different patterns, so each gets weights of its own.
          zh: 缓慢变化的趋势和围绕它的波动规律不同，所以两者各用一套权重。
      - at: seasonal_init.permute
        why:
          en: "`nn.Linear` mixes the last axis. Left in place, that would be `enc_in`, and the layer would mix channels instead of time."
          zh: "`nn.Linear` 只混合最后一维。如果不换轴，最后一维是 `enc_in`，被混合的就是变量而不是时间。"
      - at: self.Linear_Seasonal(seasonal_init)
        why:
          en: Every channel of every sample is one row, and all rows train the same matrix. It learns what a past looks like before a given future, whichever variable it belongs to. `--set individual=true` traces the other branch, and `shapetrace diff` compares the two.
          zh: 每个样本的每个变量都是一行，所有行共同训练同一个矩阵。它学到的是各变量共有的“历史到未来”的规律。加上 `--set individual=true` 可追踪另一个分支，再用 `shapetrace diff` 对比两者。
      - at: self.Linear_Seasonal[i]
        why:
          en: Each channel trains a matrix of its own. That suits variables that behave differently, and takes `enc_in` times the parameters.
          zh: 每个变量训练自己的矩阵，适合各变量规律差异大的数据，代价是参数量变为 `enc_in` 倍。
    paper:
      - says: {en: A moving average splits the input into a trend and a remainder., zh: 用滑动平均把输入分成趋势和余项（季节分量）。}
        at: self.decompsition(x)
        why: {en: "The two parts add up to the input, so nothing is lost.", zh: 两个分量之和等于输入，信息没有损失。}
      - says: {en: One linear layer along time maps each part straight to the whole horizon., zh: 每个分量经一个沿时间轴的线性层，一次得到全部预测步。}
        at: self.Linear_Seasonal
        why: {en: "All `pred_len` steps come from one product, so no error is fed back.", zh: "全部 `pred_len` 步来自同一次矩阵乘，不存在误差累积。"}
      - says: {en: "Weights are shared across variables, and relations between variables are not modelled.", zh: 权重在变量间共享，且不建模变量之间的关系。}
        at: if self.individual
        why: {en: "Either way, `enc_in` is never mixed.", zh: "无论走哪个分支，`enc_in` 都不会被混合。"}
      - says: {en: The forecast is the sum of the two parts' forecasts., zh: 最终预测是两个分量的预测之和。}
        at: seasonal_output + trend_output
        why: {en: It undoes the decomposition., zh: 与分解互为逆过程。}

  series_decomp.forward:
    summary: {en: "Splits a series into its seasonal part and its trend, which add up to the series.", zh: 把序列分成季节分量和趋势，两者之和等于原序列。}
    tensors:
      x: {en: The series, zh: 原序列}
      seasonal: {en: What is left without the trend, zh: 去掉趋势后的剩余部分}
      trend: {en: The moving average, zh: 滑动平均}

  moving_avg.forward:
    summary: {en: Smooths a series along time and keeps its length., zh: 沿时间轴平滑序列，长度不变。}
    tensors:
      x: {en: The series, zh: 原序列}
      return: {en: Its trend, zh: 它的趋势}
    groups:
      - at: torch.cat
        why:
          en: Zeros would pull the average towards zero at both ends. Copies of the end values keep its level.
          zh: 如果补零，两端的平均值会被拉向零；复制首尾的值则能保持原有水平。

comments:
  A map from past to future steps that starts out predicting the mean of the past.:
    zh: 从历史步到未来步的线性映射，初始时预测的是历史均值。
  spelled as in the published checkpoints:
    zh: 拼写沿用已发布的检查点
  Decomposes the past and maps each part to the future.:
    zh: 分解历史序列，再把每个分量映射到未来。
  "A linear layer acts on the last axis, so time goes there.":
    zh: 线性层作用于最后一个轴，所以把时间轴换到最后。
  Each channel has its own weights.:
    zh: 每个通道各用一套权重。
  All channels share the same weights.:
    zh: 所有通道共用一套权重。
  "Takes the four inputs that forecasting libraries pass to every model, and needs only the first.":
    zh: 接收预测库传给每个模型的四个输入，但只用第一个。
  "Repeat the first and last step, so that the ends have full windows too.":
    zh: 复制首尾两步，使两端也有完整的窗口。
  "Pooling slides along the last axis, so time goes there and back.":
    zh: 池化沿最后一个轴滑动，所以先把时间轴换到最后，算完再换回。
