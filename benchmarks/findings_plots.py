"""A finding's plot and figures, from the curves of its runs."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

# By tag, and then by step.
Curves = dict[str, dict[float, float]]
WINDOW = 10


@dataclass(frozen=True)
class Panel:
    tag: str
    title: str
    is_log: bool = False


def draw(arms: dict[str, list[Curves]], panels: list[Panel], path: Path) -> None:
    """A thin line for each seed, and a thick one for their mean."""
    figure = Figure(figsize=(3.4 * len(panels) + 0.4, 3.2), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels)), panels, strict=True):
        for number, (label, runs) in enumerate(arms.items()):
            curves = [dict(sorted(run[panel.tag].items())) for run in runs]
            for curve in curves:
                axes.plot(curve.keys(), curve.values(), f"C{number}", linewidth=0.6, alpha=0.35)
            steps = [step for step in curves[0] if all(step in curve for curve in curves)]
            axes.plot(steps, [fmean(curve[step] for curve in curves) for step in steps], f"C{number}", label=label)
        axes.set(title=panel.title, xlabel="Step", yscale="log" if panel.is_log else "linear")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(arms), frameon=False)
    figure.savefig(path, dpi=80)


def summarise(arms: dict[str, list[Curves]], panels: list[Panel], last_step: int) -> str:
    """For each seed, its first value and the mean of its last ten steps up to `last_step`."""
    lines = []
    for panel in panels:
        for label, runs in arms.items():
            starts, ends = [], []
            for curve in (run[panel.tag] for run in runs):
                last = max(step for step in curve if step <= last_step)
                starts.append(curve[min(curve)])
                ends.append(fmean(value for step, value in curve.items() if last - WINDOW < step <= last))
            each = ", ".join(f"{end:.3g}" for end in ends)
            lines.append(f"  {panel.title}; {label}: from {fmean(starts):.3g} to {fmean(ends):.3g} ({each})")
    return "\n".join(lines)
