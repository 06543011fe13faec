"""The addresses of the pages of runs."""

from frontend.pages import Routes
from frontend.pages.runs import checkpoints, compare, group, listing, new, overview, settings, share, trajectories

ROUTES: Routes = {
    r"/(?:runs)?": listing.layout,
    r"/runs/new": new.layout,
    r"/runs/(\d{1,18})": overview.layout,
    r"/runs/(\d{1,18})/metrics": overview.metrics_layout,
    r"/runs/(\d{1,18})/share": share.layout,
    r"/runs/(\d{1,18})/settings": settings.layout,
    r"/runs/(\d{1,18})/trajectories": trajectories.layout,
    r"/runs/(\d{1,18})/steps/(\d{1,9})/groups/(\d{1,9})": group.layout,
    r"/runs/(\d{1,18})/checkpoints": checkpoints.layout,
    r"/compare": compare.layout,
    r"/sweeps/(\d{1,18})": compare.sweep_layout,
}
