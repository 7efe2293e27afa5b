"""Files laid out as the official D³GU code has them."""

import io
import zipfile

import numpy as np
import torch


def save_checkpoint(path, backbone, neck, head, discriminator):
    parts = {"backbone": backbone, "backbone.fc": torch.nn.Linear(2, 2), "neck.fcs.2": neck, "head.fcs.0": head}
    checkpoint = {
        "net": {
            name: value for key, part in parts.items() for name, value in part.state_dict(prefix=f"{key}.").items()
        },
        "discriminator": discriminator.state_dict(prefix="fcs."),
        "target_accs": np.array([80.5, 90.5]),
        "epoch": 3,
    }
    torch.save(checkpoint, content := io.BytesIO())
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(content) as new, zipfile.ZipFile(path, "w") as old:
        for name in new.namelist():  # as NumPy 1 pickles an array
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))
