"""Records what transformers' default processors make of some resizes. It needs torchvision."""

import hashlib
import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers.image_processing_backends import TorchvisionBackend
from transformers.image_utils import SizeDict

from tests.oracles.picture_files import FILTERS, RESIZES, noise

digests = {}
for old, new in RESIZES:
    for name in FILTERS:
        image, resample = noise(*old), Image.Resampling[name.upper()]
        size = SizeDict(width=new[0], height=new[1])
        resized = TorchvisionBackend().resize(torch.tensor(image).permute(2, 0, 1), size, resample)
        pixels = resized.permute(1, 2, 0).numpy()
        digests[f"{old} {new} {name}"] = hashlib.sha256(pixels.tobytes()).hexdigest()[:12]
        by_pillow = np.asarray(Image.fromarray(image).resize(new, resample), int)
        print(old, new, name, "differs from Pillow's by", np.abs(by_pillow - pixels).max())
(Path(__file__).parent / "expected" / "resizes.json").write_text(json.dumps(digests, indent=0))
