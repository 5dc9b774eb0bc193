"""Prints what TensorBoard finds in each folder, as JSON. It runs in TensorBoard's environment."""

import io
import json
import sys

from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def picture(event):
    image = Image.open(io.BytesIO(event.encoded_image_string)).convert("L")
    assert image.size == (event.width, event.height)
    last_column = [image.getpixel((image.width - 1, y)) for y in range(image.height)]
    return {"step": event.step, "width": image.width, "last_column": last_column}


def read(folder):
    events = EventAccumulator(folder, {"scalars": 0, "images": 0, "histograms": 0}).Reload()
    tags = events.Tags()
    return {
        "scalars": {t: [[e.step, e.value] for e in events.Scalars(t)] for t in tags["scalars"]},
        "images": {t: [picture(e) for e in events.Images(t)] for t in tags["images"]},
        "histograms": {
            t: events.Histograms(t)[-1].histogram_value.bucket for t in tags["histograms"]
        },
    }


if __name__ == "__main__":
    json.dump([read(folder) for folder in sys.argv[1:]], sys.stdout)
