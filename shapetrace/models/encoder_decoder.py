"""The Autoformer's encoder and decoder (Wu et al., NeurIPS 2021)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shapetrace.models.autocorrelation import AutoCorrelationLayer
from shapetrace.models.decomposition import series_decomp

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"gelu": F.gelu, "relu": F.relu}


class my_Layernorm(nn.Module):
    """Layer norm for a seasonal part, whose mean over time should be zero."""

    def __init__(self, d_model: int) -> None:
        super().__init__()
        self.layernorm = nn.LayerNorm(d_model)

    def forward(self, x: Tensor) -> Tensor:
        x_hat = self.layernorm(x)
        bias = torch.mean(x_hat, dim=1).unsqueeze(1).repeat(1, x.shape[1], 1)
        return x_hat - bias


class ConvLayer(nn.Module):
    """Informer's distilling step (Zhou et al., AAAI 2021): roughly halves the length."""

    def __init__(self, d_model: int) -> None:
        super().__init__()
        self.downConv = nn.Conv1d(d_model, d_model, 3, padding=2, padding_mode="circular")
        self.norm = nn.BatchNorm1d(d_model)
        self.activation = nn.ELU()
        self.maxPool = nn.MaxPool1d(3, stride=2, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.downConv(x.permute(0, 2, 1))
        x = self.norm(x)
        x = self.activation(x)
        x = self.maxPool(x)
        return x.transpose(1, 2)


class EncoderLayer(nn.Module):
    """Auto-correlation and a feed-forward block. After each, only the seasonal part goes on."""

    def __init__(
        self,
        attention: AutoCorrelationLayer,
        d_model: int,
        d_ff: int,
        moving_avg: int,
        dropout: float,
        activation: str,
    ) -> None:
        super().__init__()
        self.attention = attention
        self.conv1 = nn.Conv1d(d_model, d_ff, 1, bias=False)
        self.conv2 = nn.Conv1d(d_ff, d_model, 1, bias=False)
        self.decomp1 = series_decomp(moving_avg)
        self.decomp2 = series_decomp(moving_avg)
        self.dropout = nn.Dropout(dropout)
        self.activation = ACTIVATIONS[activation]

    def forward(self, x: Tensor, attn_mask: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        new_x, attn = self.attention(x, x, x, attn_mask)
        x = x + self.dropout(new_x)
        x, _ = self.decomp1(x)
        # A convolution of kernel 1 is a linear layer applied to each step.
        y = self.dropout(self.activation(self.conv1(x.transpose(1, 2))))
        y = self.dropout(self.conv2(y).transpose(1, 2))
        res, _ = self.decomp2(x + y)
        return res, attn


class Encoder(nn.Module):
    """A stack of encoder layers and a final norm."""

    def __init__(
        self, attn_layers: list[EncoderLayer], conv_layers: list[ConvLayer] | None, norm_layer: nn.Module
    ) -> None:
        super().__init__()
        self.attn_layers = nn.ModuleList(attn_layers)
        self.conv_layers = None if conv_layers is None else nn.ModuleList(conv_layers)
        self.norm = norm_layer

    def forward(self, x: Tensor, attn_mask: Tensor | None = None) -> tuple[Tensor, list[Tensor | None]]:
        attns = []
        if self.conv_layers is not None:
            # Distilling shortens the series after each layer but the last.
            for attn_layer, conv_layer in zip(self.attn_layers, self.conv_layers):
                x, attn = attn_layer(x, attn_mask)
                x = conv_layer(x)
                attns.append(attn)
            x, attn = self.attn_layers[-1](x, attn_mask)
            attns.append(attn)
        else:
            for attn_layer in self.attn_layers:
                x, attn = attn_layer(x, attn_mask)
                attns.append(attn)
        x = self.norm(x)
        return x, attns


class DecoderLayer(nn.Module):
    """Self-correlation, cross-correlation and a feed-forward block. Each gives up its trend."""

    def __init__(
        self,
        self_attention: AutoCorrelationLayer,
        cross_attention: AutoCorrelationLayer,
        d_model: int,
        c_out: int,
        d_ff: int,
        moving_avg: int,
        dropout: float,
        activation: str,
    ) -> None:
        super().__init__()
        self.self_attention = self_attention
        self.cross_attention = cross_attention
        self.conv1 = nn.Conv1d(d_model, d_ff, 1, bias=False)
        self.conv2 = nn.Conv1d(d_ff, d_model, 1, bias=False)
        self.decomp1 = series_decomp(moving_avg)
        self.decomp2 = series_decomp(moving_avg)
        self.decomp3 = series_decomp(moving_avg)
        self.dropout = nn.Dropout(dropout)
        self.projection = nn.Conv1d(d_model, c_out, 3, padding=1, padding_mode="circular", bias=False)
        self.activation = ACTIVATIONS[activation]

    def forward(self, x: Tensor, cross: Tensor) -> tuple[Tensor, Tensor]:
        new_x, _ = self.self_attention(x, x, x)
        x, trend1 = self.decomp1(x + self.dropout(new_x))

        # Keys and values come from the encoder.
        new_x, _ = self.cross_attention(x, cross, cross)
        x, trend2 = self.decomp2(x + self.dropout(new_x))

        y = self.dropout(self.activation(self.conv1(x.transpose(1, 2))))
        y = self.dropout(self.conv2(y).transpose(1, 2))
        x, trend3 = self.decomp3(x + y)

        # Sum the three trends and project them to the output channels.
        residual_trend = trend1 + trend2 + trend3
        residual_trend = self.projection(residual_trend.permute(0, 2, 1)).transpose(1, 2)
        return x, residual_trend


class Decoder(nn.Module):
    """Refines the seasonal part layer by layer, and adds each layer's trend to the running one."""

    def __init__(self, layers: list[DecoderLayer], norm_layer: nn.Module, projection: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.norm = norm_layer
        self.projection = projection

    def forward(self, x: Tensor, cross: Tensor, trend: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.layers:
            x, residual_trend = layer(x, cross)
            trend = trend + residual_trend
        x = self.norm(x)
        x = self.projection(x)
        return x, trend
