"""The addresses of the pages of jobs."""

from frontend.pages import Routes
from frontend.pages.jobs import detail, dropped, listing

ROUTES: Routes = {
    r"/jobs": listing.layout,
    r"/jobs/(\d{1,18})": detail.layout,
    r"/jobs/(\d{1,18})/dropped": dropped.layout,
    r"/jobs/(\d{1,18})/vs/(\d{1,18})": detail.comparison_layout,
}
