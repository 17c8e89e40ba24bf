"""DLinear, from "Are Transformers Effective for Time Series Forecasting?" (Zeng et al., AAAI 2023)."""

from typing import Any

import torch
from torch import Tensor, nn

from shapetrace.models.decomposition import series_decomp


def averaging_linear(seq_len: int, pred_len: int) -> nn.Linear:
    """A map from past to future steps that starts out predicting the mean of the past."""
    layer = nn.Linear(seq_len, pred_len)
    nn.init.constant_(layer.weight, 1 / seq_len)
    return layer


class DLinear(nn.Module):
    """Forecasts the seasonal part and the trend with one linear map each, and adds the two."""

    Linear_Seasonal: Any  # one layer, or a list with one per channel
    Linear_Trend: Any

    def __init__(
        self, seq_len: int, pred_len: int, enc_in: int, moving_avg: int = 25, individual: bool = False
    ) -> None:
        super().__init__()
        self.pred_len = pred_len
        self.channels = enc_in
        self.individual = individual
        self.decompsition = series_decomp(moving_avg)  # spelled as in the published checkpoints
        if individual:
            self.Linear_Seasonal = nn.ModuleList(averaging_linear(seq_len, pred_len) for _ in range(enc_in))
            self.Linear_Trend = nn.ModuleList(averaging_linear(seq_len, pred_len) for _ in range(enc_in))
        else:
            self.Linear_Seasonal = averaging_linear(seq_len, pred_len)
            self.Linear_Trend = averaging_linear(seq_len, pred_len)

    def encoder(self, x: Tensor) -> Tensor:
        """Decomposes the past and maps each part to the future."""
        seasonal_init, trend_init = self.decompsition(x)
        # A linear layer acts on the last axis, so time goes there.
        seasonal_init = seasonal_init.permute(0, 2, 1)
        trend_init = trend_init.permute(0, 2, 1)
        if self.individual:
            # Each channel has its own weights.
            seasonal_output = torch.zeros(x.size(0), x.size(2), self.pred_len, dtype=x.dtype, device=x.device)
            trend_output = torch.zeros(x.size(0), x.size(2), self.pred_len, dtype=x.dtype, device=x.device)
            for i in range(self.channels):
                seasonal_output[:, i, :] = self.Linear_Seasonal[i](seasonal_init[:, i, :])
                trend_output[:, i, :] = self.Linear_Trend[i](trend_init[:, i, :])
        else:
            # All channels share the same weights.
            seasonal_output = self.Linear_Seasonal(seasonal_init)
            trend_output = self.Linear_Trend(trend_init)
        x = seasonal_output + trend_output
        return x.permute(0, 2, 1)

    def forecast(self, x_enc: Tensor) -> Tensor:
        return self.encoder(x_enc)

    def forward(
        self,
        x_enc: Tensor,
        x_mark_enc: Tensor | None = None,
        x_dec: Tensor | None = None,
        x_mark_dec: Tensor | None = None,
    ) -> Tensor:
        """Takes the four inputs that forecasting libraries pass to every model, and needs only the first."""
        dec_out = self.forecast(x_enc)
        return dec_out[:, -self.pred_len :, :]
