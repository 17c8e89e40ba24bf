"""Turning a series and its time stamps into `d_model` features per step."""

from typing import Any

from torch import Tensor, nn


class TokenEmbedding(nn.Module):
    """Embeds each step together with its two neighbours."""

    def __init__(self, c_in: int, d_model: int) -> None:
        super().__init__()
        self.tokenConv = nn.Conv1d(c_in, d_model, 3, padding=1, padding_mode="circular", bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.tokenConv(x.permute(0, 2, 1)).transpose(1, 2)


class TimeFeatureEmbedding(nn.Module):
    """Embeds the calendar features of each step, such as its hour and weekday."""

    def __init__(self, time_features: int, d_model: int) -> None:
        super().__init__()
        self.embed = nn.Linear(time_features, d_model, bias=False)

    def forward(self, x_mark: Tensor) -> Tensor:
        return self.embed(x_mark)


class DataEmbedding_wo_pos(nn.Module):
    """Adds the embeddings of the values and of the time stamps. There is no positional term."""

    def __init__(self, c_in: int, d_model: int, time_features: int, dropout: float) -> None:
        super().__init__()
        self.value_embedding = TokenEmbedding(c_in, d_model)
        self.temporal_embedding = TimeFeatureEmbedding(time_features, d_model)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, x_mark: Tensor) -> Tensor:
        x = self.value_embedding(x) + self.temporal_embedding(x_mark)
        return self.dropout(x)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        # Published checkpoints hold a positional table that the model never reads.
        state_dict.pop(prefix + "position_embedding.pe", None)
        super()._load_from_state_dict(state_dict, prefix, *rest)
