"""ResNet-18 and the sensor model in PyTorch."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = (nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return branch.add_(self.downsample(x)).relu_()


class ResNet(nn.Module):  # type: ignore[misc]
    """Its tensors have timm's names."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Residual(max(width // 2, 64), width), Residual(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))

    def fold_norms(self) -> None:
        """As the example does when it reads the weights."""
        for module in list(self.modules()):
            for conv, norm in (("conv1", "bn1"), ("conv2", "bn2"), ("0", "1")):
                if isinstance(getattr(module, norm, None), nn.BatchNorm2d):
                    setattr(
                        module, conv, nn.utils.fuse_conv_bn_eval(getattr(module, conv), getattr(module, norm))
                    )
                    setattr(module, norm, nn.Identity())


class Sensor(nn.Module):  # type: ignore[misc]
    """From the parameters of examples/sensor/network.hpp."""

    def __init__(self, stored: dict[str, torch.Tensor]) -> None:
        super().__init__()
        taps, axes, features = stored["filter"].shape
        units = len(stored["head"])
        self.conv, self.gru, self.head = (
            nn.Conv1d(axes, features, taps),
            nn.GRU(features, units),
            nn.Linear(units, 1),
        )
        state = {"conv.weight": stored["filter"].permute(2, 1, 0), "conv.bias": stored["filter_bias"]}
        state |= {"head.weight": stored["head"][None], "head.bias": stored["head_bias"][None]}
        for side in ("ih", "hh"):
            state[f"gru.weight_{side}_l0"] = stored[f"gru.weight_{side}"].flatten(1).T
            state[f"gru.bias_{side}_l0"] = stored[f"gru.bias_{side}"].flatten()
        self.load_state_dict(state)

    def forward(
        self, block: torch.Tensor, history: torch.Tensor, memory: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """The levels, and the next history and memory."""
        seen = torch.cat([history, block], 1)
        outputs, memory = self.gru(self.conv(seen.mT).relu_().permute(2, 0, 1), memory)
        return self.head(outputs)[..., 0].T, seen[:, block.shape[1] :], memory
