"""Auto-Correlation, the Autoformer's replacement for attention (Wu et al., NeurIPS 2021)."""

import math

import torch
from torch import Tensor, nn


class AutoCorrelation(nn.Module):
    """Finds the lags at which queries and keys agree best, and mixes the values shifted by those lags."""

    def __init__(self, factor: float = 1, output_attention: bool = False) -> None:
        super().__init__()
        self.factor = factor
        self.output_attention = output_attention

    def time_delay_agg_training(self, values: Tensor, corr: Tensor) -> Tensor:
        """Mixes shifted values, with the same lags for the whole batch."""
        B, _, _, L = values.shape
        top_k = int(self.factor * math.log(L))
        # Keep the lags that score best on average over the batch.
        scores = corr.mean(dim=(1, 2))
        delay = torch.topk(scores.mean(dim=0), top_k).indices
        weights = torch.softmax(scores[:, delay], dim=-1)
        # Step t receives the value of step (t + lag) mod L.
        delays_agg = torch.zeros_like(values)
        for i in range(top_k):
            pattern = torch.roll(values, -int(delay[i]), dims=-1)
            delays_agg = delays_agg + pattern * weights[:, i].view(B, 1, 1, 1)
        return delays_agg

    def time_delay_agg_inference(self, values: Tensor, corr: Tensor) -> Tensor:
        """Mixes shifted values, with each sample's own best lags."""
        B, H, E, L = values.shape
        top_k = int(self.factor * math.log(L))
        # Keep each sample's best lags.
        scores = corr.mean(dim=(1, 2))
        best_scores, delay = torch.topk(scores, top_k, dim=-1)
        weights = torch.softmax(best_scores, dim=-1)
        # Step t receives the value of step (t + lag) mod L.
        steps = torch.arange(L, device=values.device)
        delays_agg = torch.zeros_like(values)
        for i in range(top_k):
            index = (steps + delay[:, i].view(B, 1, 1, 1)) % L
            pattern = torch.gather(values, -1, index.expand(B, H, E, L))
            delays_agg = delays_agg + pattern * weights[:, i].view(B, 1, 1, 1)
        return delays_agg

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, attn_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        B, L, H, E = queries.shape
        S = keys.shape[1]
        # Bring keys and values to the length of the queries.
        if S < L:
            zeros = queries.new_zeros(B, L - S, H, E)
            keys = torch.cat([keys, zeros], dim=1)
            values = torch.cat([values, zeros], dim=1)
        else:
            keys = keys[:, :L]
            values = values[:, :L]

        # A product of spectra gives the correlation at every lag at once.
        q_fft = torch.fft.rfft(queries.permute(0, 2, 3, 1), dim=-1)
        k_fft = torch.fft.rfft(keys.permute(0, 2, 3, 1), dim=-1)
        corr = torch.fft.irfft(q_fft * torch.conj(k_fft), dim=-1)

        # Mix the values at the best lags.
        values = values.permute(0, 2, 3, 1)
        if self.training:
            mixed = self.time_delay_agg_training(values, corr)
        else:
            mixed = self.time_delay_agg_inference(values, corr)
        out = mixed.permute(0, 3, 1, 2)

        if self.output_attention:
            return out, corr.permute(0, 3, 1, 2)
        return out, None


class AutoCorrelationLayer(nn.Module):
    """Projects its inputs, correlates them head by head, and projects the merged heads back."""

    def __init__(self, correlation: AutoCorrelation, d_model: int, n_heads: int) -> None:
        super().__init__()
        if d_model % n_heads:
            raise ValueError(f"d_model ({d_model}) must be divisible by n_heads ({n_heads})")
        self.n_heads = n_heads
        self.inner_correlation = correlation
        self.query_projection = nn.Linear(d_model, d_model)
        self.key_projection = nn.Linear(d_model, d_model)
        self.value_projection = nn.Linear(d_model, d_model)
        self.out_projection = nn.Linear(d_model, d_model)

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, attn_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        B, L, _ = queries.shape
        _, S, _ = keys.shape
        H = self.n_heads

        # Project, then split into heads.
        queries = self.query_projection(queries).view(B, L, H, -1)
        keys = self.key_projection(keys).view(B, S, H, -1)
        values = self.value_projection(values).view(B, S, H, -1)

        out, attn = self.inner_correlation(queries, keys, values, attn_mask)

        # Merge the heads, then project.
        out = out.reshape(B, L, -1)
        return self.out_projection(out), attn
