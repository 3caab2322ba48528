"""Trains on the Decathlon's hippocampus set with nnU-Net's loader and with patchfeed, and compares their Dice.

Planning, preprocessing, the trainer and the validation are nnU-Net's own. The network and the schedule are cut so that
a run takes a few minutes of one core. What is already in the work folder is not done again.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

DATASET = "Dataset004_Hippocampus"
PLANS = Path("preprocessed", DATASET, "nnUNetPlans.json")
CONFIGURATION = "3d_small"
TRAINERS = {"nnunet": "nnUNetTrainer", "patchfeed": "PatchfeedTrainer"}


def run(work: Path, results: Path, *words: str | Path, workers: int = 0) -> None:
    settings = {
        "nnUNet_raw": work / "raw",
        "nnUNet_preprocessed": work / "preprocessed",
        "nnUNet_results": results,
        # With none, nnU-Net's loader runs in the trainer's process, where the seed reaches it.
        "nnUNet_n_proc_DA": workers,
        "nnUNet_def_n_proc": 1,
        "OMP_NUM_THREADS": 1,
    }
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    subprocess.run(words, env=environment, check=True)


def convert(data: Path, raw: Path) -> None:
    suffix = "" if (data / "images").exists() else "Tr"
    images, labels = data / f"images{suffix}", data / f"labels{suffix}"
    scans = sorted(images.glob("hippocampus_*.nii.gz"))
    if not scans:
        sys.exit(f"{images}: no scans; give the folder that holds imagesTr and labelsTr")
    for name in ("imagesTr", "labelsTr"):
        (raw / name).mkdir(parents=True, exist_ok=True)
    for scan in scans:
        shutil.copyfile(scan, raw / "imagesTr" / scan.name.replace(".nii", "_0000.nii"))
        shutil.copyfile(labels / scan.name, raw / "labelsTr" / scan.name)
    description = {
        "channel_names": {"0": "MRI"},
        "labels": {"background": 0, "anterior": 1, "posterior": 2},
        "numTraining": len(scans),
        "file_ending": ".nii.gz",
    }
    (raw / "dataset.json").write_text(json.dumps(description))


def prepare(data: Path, work: Path) -> None:
    path = work / PLANS
    if path.exists() and CONFIGURATION in json.loads(path.read_text())["configurations"]:
        return
    convert(data, work / "raw" / DATASET)
    program = Path(sys.executable).with_name("nnUNetv2_plan_and_preprocess")
    run(work, work / "results", program, "-d", "4", "-c", "3d_fullres", "-np", "1", "-npfp", "1")
    add_small_configuration(path)


def add_small_configuration(path: Path) -> None:
    plans = json.loads(path.read_text())
    planned = plans["configurations"]["3d_fullres"]["architecture"]
    smaller = {
        "features_per_stage": [8, 16, 32, 64],
        "n_conv_per_stage": [1, 2, 2, 2],
        "n_conv_per_stage_decoder": [1, 1, 1],
    }
    plans["configurations"][CONFIGURATION] = {
        "inherits_from": "3d_fullres",
        "batch_size": 2,
        "patch_size": [24, 40, 24],
        "architecture": planned | {"arch_kwargs": planned["arch_kwargs"] | smaller},
    }
    path.write_text(json.dumps(plans, indent=2))


def dice_of(work: Path, loader: str, seed: int) -> float:
    results = work / "results" / f"seed_{seed}"
    model = results / DATASET / f"{TRAINERS[loader]}__nnUNetPlans__{CONFIGURATION}"
    summary = model / "fold_0" / "validation" / "summary.json"
    if not summary.exists():
        script = Path(__file__).with_name("nnunet_train.py")
        run(work, results, sys.executable, script, work / PLANS, CONFIGURATION, loader, str(seed))
    return float(json.loads(summary.read_text())["foreground_mean"]["Dice"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Task04_Hippocampus, unpacked")
    parser.add_argument("work", type=Path, help="a folder for nnU-Net's raw, preprocessed and results folders")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--loaders", nargs="+", choices=list(TRAINERS), default=list(TRAINERS))
    parser.add_argument("--cost", action="store_true", help="measure the loaders alone, on the planned patch and batch")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    prepare(arguments.data, work)
    if arguments.cost:
        script = Path(__file__).with_name("nnunet_loader.py")
        for loader in arguments.loaders:
            run(work, work / "results" / "cost", sys.executable, script, work / PLANS, "3d_fullres", loader, workers=2)
        return
    found = {loader: [dice_of(work, loader, seed) for seed in arguments.seeds] for loader in arguments.loaders}
    for loader, scores in found.items():
        print(f"{loader}: mean Dice {statistics.mean(scores):.4f};", ", ".join(f"{score:.4f}" for score in scores))


if __name__ == "__main__":
    main()
