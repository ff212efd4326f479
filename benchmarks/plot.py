"""A picture of how cost grows with the number of machines."""

from pathlib import Path

from benchmarks.scale import Run

PANELS = {
    "seconds": "Seconds until provisioned",
    "requests": "Hetzner requests",
    "cpu": "CPU seconds",
    "memory": "Peak memory, MiB",
}


def draw(runs: list[Run], file: Path) -> None:
    # Imported here, since it takes a second and most runs draw nothing.
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 2.9), layout="constrained")
    for axes, (field, title) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        for clusters in sorted({run.clusters for run in runs}):
            points = sorted((run.machines, getattr(run, field)) for run in runs if run.clusters == clusters)
            label = "one cluster" if clusters == 1 else f"{clusters} clusters"
            axes.plot(*zip(*points, strict=True), marker="o", label=label, clip_on=False)
        axes.set(title=title, xlabel="Machines", xlim=0, ylim=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False, loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "caph"}):
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
