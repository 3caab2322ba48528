"""The share of its time that a 3-D U-Net waits for data, beside a DataLoader."""

import itertools
import os
import time

import numpy as np
import patchfeed.torch
import torch
from jobs import SUBJECTS, synchronize
from torch import nn
from torch.nn import functional


def level(inputs, outputs):
    def layers(channels):
        return [nn.Conv3d(channels, outputs, 3, padding=1), nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU()]

    return nn.Sequential(*layers(inputs), *layers(outputs))


class UNet(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.down = nn.ModuleList(
            [level(1, channels), level(channels, 2 * channels), level(2 * channels, 4 * channels)]
        )
        self.up = nn.ModuleList([level(6 * channels, 2 * channels), level(3 * channels, channels)])
        self.head = nn.Conv3d(channels, 2, 1)

    def forward(self, x):
        skips = []
        for each in self.down:
            skips.append(each(functional.max_pool3d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for each in self.up:
            x = each(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], dim=1))
        return self.head(x)


class Crops(torch.utils.data.Dataset):
    """What patchfeed's side does with `flip`, as people write it: random crops of mapped files."""

    def __init__(self, jobs, samples):
        self.jobs, self.samples = jobs, samples
        self.pairs = [[np.load(jobs.path(name, each), "r") for name in ["image", "label"]] for each in range(SUBJECTS)]

    def __len__(self):
        return self.samples

    def __getitem__(self, index):
        random, sizes = np.random.default_rng(index), self.jobs.sizes
        window = tuple(slice(low, low + sizes.patch) for low in random.integers(0, sizes.volume - sizes.patch + 1, 3))
        axes = tuple(np.flatnonzero(random.random(3) < 0.5))
        image, label = (np.flip(volume[window], axes)[None].copy() for volume in self.pairs[index % SUBJECTS])
        return {"image": image, "label": label}


def now(device):
    """On a GPU, a mark among the stream's work: the host runs ahead, so its clock does not show the GPU's waits."""
    if device == "cpu":
        return time.perf_counter()
    (event := torch.cuda.Event(enable_timing=True)).record()
    return event


def seconds_between(first, last):
    return last - first if isinstance(first, float) else first.elapsed_time(last) / 1000


def train(loader, steps, channels, device):
    """Waiting is the time from the end of one step until the next batch is on the device."""
    torch.manual_seed(0)
    model, batches, marks = UNet(channels).to(device), iter(loader), []
    for _ in range(steps):
        asked = now(device)
        batch = next(batches)
        image, label = (batch[name].to(device, non_blocking=True) for name in ["image", "label"])
        marks.append((asked, now(device)))
        with torch.autocast("cuda", enabled=device != "cpu"):
            loss = functional.cross_entropy(model(image), label[:, 0].long())
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights.add_(weights.grad, alpha=-0.01)
    end = now(device)
    synchronize(device)
    # The first steps choose kernels and start workers.
    marks = marks[steps // 5 :]
    whole = seconds_between(marks[0][0], end)
    waited = sum(itertools.starmap(seconds_between, marks))
    return {"waiting, %": round(100 * waited / whole, 3), "steps/s": round(len(marks) / whole, 2)}


def test_a_unet_waits_for_data(jobs, device, figures, judged):
    steps, channels = jobs.sizes.steps // 2, jobs.sizes.channels
    for name, augment in {"patchfeed": [{"flip": {}}], "patchfeed with augment: nnunet": "nnunet"}.items():
        spec = jobs.spec(["image", "label"], steps) | {"augment": augment}
        with patchfeed.torch.Loader(spec, device=device, memory="2GiB") as loader:
            figures[name] = train(loader, steps, channels, device)
    workers = min(8, len(os.sched_getaffinity(0)))
    crops = torch.utils.data.DataLoader(Crops(jobs, 2 * steps), 2, num_workers=workers, pin_memory=device != "cpu")
    figures[f"DataLoader with {workers} workers and pin_memory"] = train(crops, steps, channels, device)
    assert figures["patchfeed"]["waiting, %"] < (1 if judged else 100)
