"""Pictures for tests."""

import base64
import io
import random

from PIL import Image


def picture(width, height, kind="PNG", noisy=False):
    pixels = random.Random(0).randbytes(width * height * 3) if noisy else None
    image = (
        Image.frombytes("RGB", (width, height), pixels)
        if noisy
        else Image.new("RGB", (width, height), "teal")
    )
    image.save(out := io.BytesIO(), kind)
    return out.getvalue()


def picture_block(data):
    kind = "png" if data.startswith(b"\x89PNG") else "jpeg"
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/{kind};base64,{base64.b64encode(data).decode()}"},
    }
