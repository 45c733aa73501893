"""The peak memory of `cfx build`, against that for a tenth of the images."""

import subprocess
import sys

from PIL import Image

from tests.shapes import shapes

SIDE, FEWER, MORE = 64, 1000, 10_000
# Prints the process's peak in megabytes. The model's maps have as many channels as a ResNet18's,
# which settles what is kept of each image.
BUILD = f"""
import sys, torch, cfx_export
from torch import nn
from cfx_runtime.bench.machine import peak_memory_mb
torch.manual_seed(0)
maps = nn.Conv2d(3, 128, 8, 8), nn.ReLU(), nn.Conv2d(128, 512, 2, 2), nn.ReLU()
model = nn.Sequential(*maps, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 3)).eval()
keys = dict(factory=model, height={SIDE}, width={SIDE}, classes=["a", "b", "c"])
cfx_export.build(*sys.argv[1:], keys)
print(peak_memory_mb())
"""


def test_ten_times_the_images(benchmark, capsys, tmp_path):
    (data := tmp_path / "data").mkdir()

    def peak_with(seeds):
        for seed in seeds:
            for index, image in enumerate(shapes(FEWER, SIDE, SIDE, seed=seed)[0]):
                Image.fromarray(image).save(data / f"{seed}-{index}.bmp")
        return float(subprocess.check_output([sys.executable, "-c", BUILD, data, tmp_path / "out"]))

    fewer, more = benchmark.pedantic(
        lambda: (peak_with([0]), peak_with(range(1, MORE // FEWER))), rounds=1
    )
    each = (more - fewer) * 1e3 / (MORE - FEWER)
    with capsys.disabled():
        print(f"\npeak MB, {MORE:,} / {FEWER:,} images = {more:.0f} / {fewer:.0f}", end="")
        print(f" = {more / fewer:.2f}, or {each:.1f} kB an image  (target: about 1)")
    assert each * 1e3 < SIDE * SIDE * 3, "it grows as if it held every picture"
