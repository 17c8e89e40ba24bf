"""Splitting a series into a slow trend and the seasonal rest (Wu et al., NeurIPS 2021)."""

import torch
from torch import Tensor, nn


class moving_avg(nn.Module):
    """Smooths a series along time and keeps its length."""

    def __init__(self, kernel_size: int) -> None:
        super().__init__()
        if kernel_size % 2 == 0:
            raise ValueError(f"moving_avg must be odd, so that each window has a centre; got {kernel_size}")
        self.kernel_size = kernel_size
        self.avg = nn.AvgPool1d(kernel_size, stride=1)

    def forward(self, x: Tensor) -> Tensor:
        # Repeat the first and last step, so that the ends have full windows too.
        front = x[:, :1, :].repeat(1, (self.kernel_size - 1) // 2, 1)
        end = x[:, -1:, :].repeat(1, (self.kernel_size - 1) // 2, 1)
        x = torch.cat([front, x, end], dim=1)
        # Pooling slides along the last axis, so time goes there and back.
        x = self.avg(x.permute(0, 2, 1))
        return x.permute(0, 2, 1)


class series_decomp(nn.Module):
    """Splits a series into its seasonal part and its trend, which add up to the series."""

    def __init__(self, kernel_size: int) -> None:
        super().__init__()
        self.moving_avg = moving_avg(kernel_size)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        trend = self.moving_avg(x)
        seasonal = x - trend
        return seasonal, trend
