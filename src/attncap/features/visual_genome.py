"""Anderson et al.'s detector, as Hao Tan converted it from Caffe (py-bottom-up-attention).

detectron2 lacks three things that it needs. A config asks for them by that fork's keys.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

WEIGHTS = (
    "https://s3.amazonaws.com/models.huggingface.co/bert/unc-nlp/frcnn-vg-finetuned/"
    "pytorch_model.bin"
)
WEIGHTS_SHA256 = "d3bf8ad74828a244a95d85e17a842cc0ac75419a53e4e81ee68386f192bb24c5"
FORK_DATA = (
    "https://raw.githubusercontent.com/airsplay/py-bottom-up-attention/"
    "85ec9b77bb57c125d6d604305bb525d9f50692be/demo/data"
)
CLASSES = f"{FORK_DATA}/genome/1600-400-20/objects_vocab.txt"
CLASSES_SHA256 = "d985096938db111f585a311ff0a2ee9092fbc325c3a619ac9622e57e5389722f"

# Over detectron2's defaults, which are a Faster R-CNN with a C4 head.
CONFIG = {
    "MODEL.PIXEL_MEAN": [102.9801, 115.9465, 122.7717],
    "MODEL.RESNETS.DEPTH": 101,
    "MODEL.CAFFE_MAXPOOL": True,
    "MODEL.PROPOSAL_GENERATOR.HID_CHANNELS": 512,
    "MODEL.ANCHOR_GENERATOR.SIZES": [[64, 128, 256, 512]],  # the checkpoint has their shapes
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIPool",
    "MODEL.ROI_BOX_HEAD.RES5HALVE": False,
    "MODEL.ROI_HEADS.NUM_CLASSES": 1600,
}


def add_fork_keys(config: Any) -> None:
    """Add the fork's keys, with defaults that leave the network as detectron2 builds it."""
    config.MODEL.CAFFE_MAXPOOL = False
    config.MODEL.PROPOSAL_GENERATOR.HID_CHANNELS = -1
    config.MODEL.ROI_BOX_HEAD.RES5HALVE = True


def is_from_caffe(config: Any) -> bool:
    return config.MODEL.CAFFE_MAXPOOL or not config.MODEL.ROI_BOX_HEAD.RES5HALVE


def build_detector(config: Any) -> Any:
    from detectron2.modeling import build_model

    if (width := config.MODEL.PROPOSAL_GENERATOR.HID_CHANNELS) != -1:
        config.MODEL.RPN.CONV_DIMS = [width]
    model = build_model(config)
    if config.MODEL.CAFFE_MAXPOOL:
        model.backbone.stem = _CaffeStem(model.backbone.stem.conv1)
    if not config.MODEL.ROI_BOX_HEAD.RES5HALVE:
        # Dilation in place of the stride, so the mean is over 14 x 14 cells.
        for layer in model.roi_heads.res5.modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
                if layer.kernel_size == (3, 3):
                    layer.dilation = layer.padding = (2, 2)
    return model


class _CaffeStem(nn.Module):
    """Caffe pools without padding and rounds the size up, which moves every cell."""

    def __init__(self, conv1: nn.Module) -> None:
        super().__init__()
        self.conv1 = conv1

    def forward(self, pixels: Tensor) -> Tensor:
        return functional.max_pool2d(self.conv1(pixels).relu_(), 3, 2, ceil_mode=True)
