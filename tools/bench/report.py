"""Prints each workload's rows as soon as they are known, and the smaller tables at the end."""

from typing import Any

from comparison import Comparison, Side
from scripts import SCRIPTS, Figures
from tables import figure, print_headings, print_row, print_table
from workloads import CPUS, NIFTI_EPOCH, OURS, PEERS, WORKLOADS


def ratio(one: float | None, other: float | None) -> float | None:
    return one / other if one and other else None


def title_of(side: Side) -> str:
    return WORKLOADS[side.request.workload].title


def pss(side: Side) -> float | None:
    return ratio(max((max(result.pss) for result in side.results), default=None), 2**20)


def daemon_peak(side: Side) -> float | None:
    return ratio(max((result.daemon_peak for result in side.results), default=None), 2**20)


class Report:
    def __init__(self, against: str | None) -> None:
        self.before = f"`{against}` with `--io pread`"
        self.comparisons: list[Comparison] = []
        self.scripts: dict[str, Figures] = {}
        self.failures: list[str] = []

    def name_of(self, side: Side) -> str:
        request = side.request
        if request.loader != OURS:
            return PEERS[request.loader].title.format(request.setting)
        return self.before if request.before else "patchfeed with no delay"

    def add(self, comparison: Comparison) -> None:
        if not self.comparisons:
            headings = ["samples/s", "the peer's", "ratio", "the daemon's peak, MiB", "PSS, MiB", "the peer's"]
            print_headings(["workload", "peer"], headings)
        self.comparisons.append(comparison)
        ours = comparison.ours
        rate = ours.median("rate")

        def print_beside(name: str = "", their_rate: float | None = None, their_pss: float | None = None) -> None:
            numbers = [rate, their_rate, ratio(rate, their_rate), daemon_peak(ours), pss(ours), their_pss]
            print_row([title_of(ours), name, *map(figure, numbers)])

        for other in comparison.others:
            print_beside(self.name_of(other), other.median("rate"), pss(other))
        if not comparison.others:
            print_beside()
        failed = [side for side in [ours, *comparison.others] if side.failure and not side.request.before]
        self.failures += [f"{side.name} on {side.request.workload}" for side in failed]

    def add_script(self, name: str, figures: Figures) -> None:
        self.scripts[name] = figures
        rows = [[key, figure(value), figure(figures.before.get(key))] for key, value in figures.ours.items()]
        print_table([SCRIPTS[name].title], ["this build", "the other"], rows)

    def finish(self) -> None:
        waits, epochs, scaling, filling = [], [], [], []
        for ours, others, one_core, limit, _ in self.comparisons:
            title, rate = title_of(ours), ours.median("rate")
            for other in [side for side in others if side.results]:
                times = [side.median(name) for name in ["first_batch", "trainer_cpu"] for side in [ours, other]]
                waits.append([title, self.name_of(other), *(figure(ratio(time, 1e-3)) for time in times)])
            if WORKLOADS[ours.request.workload].fresh:
                for name, side in [(OURS, ours), *((self.name_of(side), side) for side in others)]:
                    epochs.append(
                        [name, figure(side.median("first_batch")), figure(ratio(NIFTI_EPOCH, side.median("rate")))]
                    )
            if one_core:
                one, share = one_core.median("rate"), ratio(rate, limit)
                scaling.append(
                    [title, *map(figure, [one, rate, ratio(rate, one), limit]), f"{share:.0%}" if share else ""]
                )
            if ours.filling:
                filling.append(
                    [title, figure(ours.filling), figure(next((s.filling for s in others if s.filling), None))]
                )
        headings = ["first batch, ms", "the peer's", "trainer's CPU a batch, ms", "the peer's"]
        print_table(["workload", "peer"], headings, waits)
        print_table(["from a new folder of `.nii.gz`"], ["first batch, s", "end of the first epoch, s"], epochs)
        print_table(["workload"], ["1 core", f"{CPUS} cores", "gain", "the limit", "our share"], scaling)
        print_table(["workload"], ["filling the disk cache, s", "the other build's"], filling)

    def figures(self) -> dict[str, Any]:
        def of_side(side: Side) -> dict[str, Any]:
            runs = [result._asdict() for result in side.results]
            return {"rate": side.median("rate"), "runs": runs, "filling": side.filling, "failure": side.failure}

        workloads = {
            ours.request.workload: {
                "sides": {side.name: of_side(side) for side in [ours, *others, one_core] if side},
                "limit": limit,
                "seconds": seconds,
            }
            for ours, others, one_core, limit, seconds in self.comparisons
        }
        scripts = {name: figures._asdict() for name, figures in self.scripts.items()}
        return {"workloads": workloads | scripts, "failures": self.failures}
