"""Eight trainers of mixed specs under one budget. Fails unless the daemon's and the trainers' memory and descriptors
stay flat.

    tests/production/run soak [--minutes 30]
"""

import argparse
import contextlib
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import nibabel
import numpy as np
import patchfeed
import tifffile
import zarr
from production.scans import METRICS
from programs import MIB, Daemon, descriptors, status_bytes

BUDGET = 192 * MIB
SHAPE = (128, 160, 160)
# What flat allows between the run's second quarter and its last.
SLACK_MIB = 3
SLACK_DESCRIPTORS = 8


def write_data(folder):
    """More than the budget, both as it lies and decoded."""
    random = np.random.default_rng(0)
    for number in range(12):
        image = random.integers(0, 64, SHAPE).astype("f4")
        label = np.zeros(SHAPE, "u1")
        label[40 + number : 70, 50:90, 60:100] = 1 + number % 2
        np.save(folder / f"image-{number}.npy", image)
        np.save(folder / f"label-{number}.npy", label)
        with h5py.File(folder / f"{number}.h5", "w") as file:
            file.create_dataset("image", data=image, chunks=(32, 32, 32), compression="lzf")
        if number < 3:
            nibabel.save(nibabel.Nifti1Image(image.T.astype("i2"), np.eye(4)), folder / f"{number}.nii.gz")
            zarr.create_array(folder / f"{number}.zarr", data=image, chunks=(64, 64, 64))
            tifffile.imwrite(folder / f"{number}.tif", image.astype("u1"), compression="zlib", photometric="minisblack")


def jobs(folder):
    def job(path, sampler, size, batch, **rest):
        sources = {"a": {"path": f"{folder}/{path}"}}
        if sampler.get("source") or sampler.get("mask"):
            sources["seg"] = {"path": f"{folder}/label-{{id}}.npy", "kind": "label"}
        field = {"source": "a", "size": size, **rest.pop("field", {})}
        return {"sources": sources, "sampler": sampler, "fields": {"x": field}, "batch": batch, **rest}

    uniform = {"kind": "uniform", "samples": 400}
    label = {"kind": "label", "source": "seg", "samples": 400, "foreground": 0.5}
    return {
        "slices": job("image-{id}.npy", {"kind": "dense", "mask": "seg"}, [1, 51, 51], 32),
        "augmented": job("image-{id}.npy", label, [32, 32, 32], 2, augment="nnunet", field={"normalize": "zscore"}),
        "hdf5": job("{id}.h5:/image", uniform, [32, 32, 32], 2),
        "zarr": job("{id}.zarr", uniform, [40, 40, 40], 2),
        "nifti": job("{id}.nii.gz", uniform, [32, 32, 32], 2, spacing=[1.5, 1.5, 1.5]),
        "tiff": job("{id}.tif", uniform, [4, 64, 64], 4),
        "grid": job("image-{id}.npy", {"kind": "grid"}, [64, 64, 64], 1),
        "half": job("{id}.h5:/image", uniform, [16, 48, 48], 2, field={"dtype": "float16"}),
    }


def train(spec, address, transport, steps_until_reopening):
    while True:
        with patchfeed.Loader(json.loads(spec), address=address, transport=transport) as loader:
            batches = itertools.chain.from_iterable(itertools.repeat(loader))
            for _ in itertools.islice(batches, int(steps_until_reopening) or None):
                time.sleep(0.1)


def run(folder, minutes):
    write_data(folder)
    flags = ["--listen", f"unix:{folder}/feed.sock", "--memory", BUDGET, *METRICS]
    flags += ["--cache-dir", folder / "cache", "--cache-size", "150MiB"]
    with Daemon(folder, *flags, listen="127.0.0.1:0") as daemon, contextlib.ExitStack() as stack:
        processes = {"daemon": daemon.process}
        for number, (name, spec) in enumerate(jobs(folder).items()):
            way = [daemon.address, "grpc"] if number % 2 else [f"unix:{folder}/feed.sock", "shm"]
            # Half of them close their loader and open another every few seconds.
            words = [
                sys.executable,
                __file__,
                "train",
                json.dumps(spec),
                *way,
                str(50 + number if number % 4 > 1 else 0),
            ]
            processes[name] = stack.enter_context(subprocess.Popen(words))
            stack.callback(processes[name].kill)
        readings = {name: [] for name in processes}
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            time.sleep(1)
            for name, process in processes.items():
                assert process.poll() is None, f"{name} ended"
                # The kernel's eviction of idle library pages could hide a leak from VmRSS alone.
                own = status_bytes(process.pid, "RssAnon") + status_bytes(process.pid, "RssShmem")
                readings[name].append(
                    (status_bytes(process.pid, "VmRSS") / MIB, own / MIB, len(descriptors(process.pid)))
                )
            daemon.metrics()
        metrics, streams = daemon.metrics(), daemon.log.read_text().count("opened a stream")

    peak = metrics["peak_resident_bytes"]
    print(f"{metrics['batches_total']:.0f} batches, {streams} streams, the daemon's peak {peak / MIB:.1f} MiB")
    print("medians of each quarter: RSS in MiB | the same without files' pages | descriptors")
    grown = []
    for name, rows in readings.items():
        quarters = np.array([np.median(part, axis=0) for part in np.array_split(rows, 4)])
        print(f"{name:10}", " |".join("".join(f"{value:7.1f}" for value in column) for column in quarters.T))
        if np.any(quarters[3] - quarters[1] > [SLACK_MIB, SLACK_MIB, SLACK_DESCRIPTORS]):
            grown.append(name)
    assert grown == []
    assert peak <= BUDGET
    assert not any(value for name, value in metrics.items() if name.startswith("errors"))


if __name__ == "__main__" and sys.argv[1:2] == ["train"]:
    train(*sys.argv[2:])
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    with tempfile.TemporaryDirectory() as scratch:
        run(Path(scratch), parser.parse_args().minutes)
