"""The CPU time and memory of a trainer's loaders, with no network. nnunet_dice.py starts it.

Arguments: the plans' file, the configuration, and the loader (nnunet or patchfeed).
"""

import sys
from pathlib import Path

import psutil
from nnunet_train import trainer_of

BATCHES = 100


def processes() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def cpu_seconds() -> float:
    return float(sum(sum(process.cpu_times()[:2]) for process in processes()))


def pss_mib() -> float:
    return float(sum(process.memory_full_info().pss for process in processes()) / 2**20)


def main(plans: str, configuration: str, loader: str) -> None:
    trainer = trainer_of(Path(plans), configuration, loader)
    trainer._set_batch_size_and_oversample()
    before = pss_mib()
    training, _validation = trainer.get_dataloaders()
    for _ in range(BATCHES // 5):
        next(training)
    start = cpu_seconds()
    for _ in range(BATCHES):
        # A trainer reads every byte.
        next(training)["data"].sum()
    each = 1000 * (cpu_seconds() - start) / BATCHES
    print(f"{loader}: {each:.1f} ms of CPU a batch; {pss_mib() - before:.0f} MiB; {len(processes()) - 1} processes")


if __name__ == "__main__":
    main(*sys.argv[1:])
