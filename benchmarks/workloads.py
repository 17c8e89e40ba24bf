"""The models that are timed. All have random weights, are in eval mode, and take positional tensors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from shapetrace import targets


class Workload(NamedTuple):
    model: Any  # as a user of any tool would build it
    args: tuple[Any, ...]
    axes: dict[str, str]


class Recurrence(nn.Module):
    """A run of any length: layers, a method, views and a write at each time step."""

    OPS_PER_STEP = 10

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates, self.norm = nn.Linear(2 * width, 2 * width), nn.LayerNorm(width)

    def step(self, x: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        gate, update = self.gates(torch.cat([x, state], dim=-1)).chunk(2, dim=-1)
        return self.norm(state + gate.sigmoid() * update.tanh())

    def forward(self, series: torch.Tensor) -> torch.Tensor:
        states, state = torch.zeros_like(series), series[:, 0]
        for t in range(series.shape[1]):
            state = self.step(series[:, t], state)
            states[:, t] = state
        return states


def _autoformer(toy: bool, **settings: int) -> Workload:
    prepared = targets.prepare("autoformer", toy, settings)
    return Workload(prepared.model, prepared.args, prepared.axes)


def gpt2() -> Workload:
    from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(use_cache=False))
    return Workload(model.eval(), (torch.randint(50_000, (1, 32)),), {"input_ids": "B T"})


def resnet50(batch: int = 1) -> Workload:
    from transformers import ResNetConfig, ResNetModel

    model = ResNetModel(ResNetConfig())
    return Workload(model.eval(), (torch.randn(batch, 3, 224, 224),), {"pixel_values": "B C H W"})


def vit() -> Workload:
    from transformers import ViTConfig, ViTModel

    return Workload(ViTModel(ViTConfig()).eval(), (torch.randn(1, 3, 224, 224),), {"pixel_values": "B C H W"})


def llama() -> Workload:
    from transformers import LlamaConfig, LlamaModel

    sizes = {
        "hidden_size": 512,
        "intermediate_size": 1376,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
    }
    model = LlamaModel(LlamaConfig(**sizes, num_hidden_layers=8, use_cache=False))
    return Workload(model.eval(), (torch.randint(32_000, (1, 64)),), {"input_ids": "B T"})


def bert() -> Workload:
    from transformers import BertConfig, BertModel

    return Workload(BertModel(BertConfig()).eval(), (torch.randint(30_000, (1, 48)),), {"input_ids": "B T"})


def mobilenet() -> Workload:
    from transformers import MobileNetV2Config, MobileNetV2Model

    model = MobileNetV2Model(MobileNetV2Config())
    return Workload(model.eval(), (torch.randn(1, 3, 224, 224),), {"pixel_values": "B C H W"})


def t5() -> Workload:
    from transformers import T5Config, T5EncoderModel

    model = T5EncoderModel(T5Config(use_cache=False))
    return Workload(model.eval(), (torch.randint(32_000, (1, 64)),), {"input_ids": "B T"})


def convnext() -> Workload:
    from transformers import ConvNextConfig, ConvNextModel

    model = ConvNextModel(ConvNextConfig())
    return Workload(model.eval(), (torch.randn(1, 3, 224, 224),), {"pixel_values": "B C H W"})


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "Autoformer, toy": lambda: _autoformer(toy=True),
    "Autoformer, d_model 512, B 8": lambda: _autoformer(toy=False, d_model=512, B=8),
    "GPT-2, 32 tokens": gpt2,
    "ResNet-50, one image": resnet50,
    "ViT-B/16, one image": vit,
    "Llama, 8 layers, 64 tokens": llama,
    "BERT-base, 48 tokens": bert,
    "MobileNetV2, one image": mobilenet,
    # shapetrace was tuned on those above, and not on these.
    "T5-small encoder, 64 tokens": t5,
    "ConvNeXt-T, one image": convnext,
}
