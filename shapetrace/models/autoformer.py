"""Autoformer, from "Decomposition Transformers with Auto-Correlation" (Wu et al., NeurIPS 2021)."""

import torch
from torch import Tensor, nn

from shapetrace.models.autocorrelation import AutoCorrelation, AutoCorrelationLayer
from shapetrace.models.decomposition import series_decomp
from shapetrace.models.embedding import DataEmbedding_wo_pos
from shapetrace.models.encoder_decoder import (
    ConvLayer,
    Decoder,
    DecoderLayer,
    Encoder,
    EncoderLayer,
    my_Layernorm,
)


def correlation_layer(d_model: int, n_heads: int, factor: float) -> AutoCorrelationLayer:
    return AutoCorrelationLayer(AutoCorrelation(factor), d_model, n_heads)


def autoformer_encoder(
    d_model: int,
    n_heads: int,
    d_ff: int,
    e_layers: int = 2,
    moving_avg: int = 25,
    factor: float = 1,
    dropout: float = 0.1,
    activation: str = "gelu",
    distil: bool = False,
) -> Encoder:
    """The Autoformer's encoder by itself."""
    attn_layers = [
        EncoderLayer(
            correlation_layer(d_model, n_heads, factor), d_model, d_ff, moving_avg, dropout, activation
        )
        for _ in range(e_layers)
    ]
    conv_layers = [ConvLayer(d_model) for _ in range(e_layers - 1)] if distil else None
    return Encoder(attn_layers, conv_layers, my_Layernorm(d_model))


class Autoformer(nn.Module):
    """An encoder-decoder that separates trend from season at every step, and attends by lag."""

    def __init__(
        self,
        label_len: int,
        pred_len: int,
        enc_in: int,
        d_model: int,
        n_heads: int,
        d_ff: int,
        e_layers: int = 2,
        d_layers: int = 1,
        moving_avg: int = 25,
        factor: float = 1,
        dropout: float = 0.1,
        activation: str = "gelu",
        distil: bool = False,
        time_features: int = 4,
    ) -> None:
        super().__init__()
        self.label_len = label_len
        self.pred_len = pred_len
        self.decomp = series_decomp(moving_avg)
        self.enc_embedding = DataEmbedding_wo_pos(enc_in, d_model, time_features, dropout)
        self.encoder = autoformer_encoder(
            d_model, n_heads, d_ff, e_layers, moving_avg, factor, dropout, activation, distil
        )
        self.dec_embedding = DataEmbedding_wo_pos(enc_in, d_model, time_features, dropout)
        layers = [
            DecoderLayer(
                correlation_layer(d_model, n_heads, factor),
                correlation_layer(d_model, n_heads, factor),
                d_model,
                enc_in,
                d_ff,
                moving_avg,
                dropout,
                activation,
            )
            for _ in range(d_layers)
        ]
        self.decoder = Decoder(layers, my_Layernorm(d_model), nn.Linear(d_model, enc_in))

    def forecast(self, x_enc: Tensor, x_mark_enc: Tensor, x_dec: Tensor, x_mark_dec: Tensor) -> Tensor:
        """Predicts the last `label_len` known steps and the `pred_len` after them."""
        seasonal_init, trend_init = self.decomp(x_enc)

        # A first guess at the future: the trend stays at the mean, and there is no season.
        mean = torch.mean(x_enc, dim=1).unsqueeze(1).repeat(1, self.pred_len, 1)
        zeros = torch.zeros(
            x_dec.shape[0], self.pred_len, x_dec.shape[2], dtype=x_enc.dtype, device=x_enc.device
        )
        trend_init = torch.cat([trend_init[:, -self.label_len :, :], mean], dim=1)
        seasonal_init = torch.cat([seasonal_init[:, -self.label_len :, :], zeros], dim=1)

        # Encode the past.
        enc_out = self.enc_embedding(x_enc, x_mark_enc)
        enc_out, _ = self.encoder(enc_out)

        # Refine the guess.
        dec_out = self.dec_embedding(seasonal_init, x_mark_dec)
        seasonal_part, trend_part = self.decoder(dec_out, enc_out, trend_init)
        return seasonal_part + trend_part

    def forward(self, x_enc: Tensor, x_mark_enc: Tensor, x_dec: Tensor, x_mark_dec: Tensor) -> Tensor:
        """Forecasts `pred_len` steps. `x_dec` supplies only a shape."""
        dec_out = self.forecast(x_enc, x_mark_enc, x_dec, x_mark_dec)
        return dec_out[:, -self.pred_len :, :]
