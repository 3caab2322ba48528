"""Plots the memory of patchfeed and its peers over one epoch."""

from pathlib import Path

from matplotlib.figure import Figure
from runs import run
from workloads import NIFTI_EPOCH, OURS, PEERS, Request

# By workload: the title, and an epoch's samples.
PANELS = {"cubes": ("96³ pairs from 5 GB of NPY", 576), "fresh": ("96³ pairs from 8 .nii.gz subjects", NIFTI_EPOCH)}


def plot_memory(requests: list[Request], out: Path) -> None:
    """Each request gives a line, if its workload has a panel."""
    names = [name for name in PANELS if any(request.workload == name for request in requests)]
    if not names:
        return
    figure = Figure(figsize=(4.6 * len(names), 3.8), dpi=100, layout="constrained")
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for name, panel in zip(names, panels, strict=True):
        title, samples = PANELS[name]
        for request in [request for request in requests if request.workload == name]:
            loader, pss = request.loader, run(request._replace(epoch=samples)).pss
            panel.plot(
                [samples * point / (len(pss) - 1) for point in range(len(pss))],
                [size / 2**30 for size in pss],
                label=loader if loader == OURS else PEERS[loader].title.format(request.setting),
                linewidth=2.5 if loader == OURS else 1.5,
            )
        panel.set(title=title, xlabel="samples of the epoch", xlim=(0, samples))
        panel.grid(alpha=0.3)
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), frameon=False)
    panels[0].set(ylabel="PSS of the process tree, GiB", ylim=(0, None))
    figure.savefig(out)
