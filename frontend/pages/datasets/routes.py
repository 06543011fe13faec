"""The addresses of the pages of datasets."""

from frontend.pages import Routes
from frontend.pages.datasets import cleaning, detail, importing, listing, making, rubrics, study_form

ROUTES: Routes = {
    r"/datasets": listing.layout,
    r"/datasets/import/(\d{1,18})": importing.layout,
    r"/datasets/make/(?P<kind>[^/]+)": making.layout,
    r"/datasets/(\d{1,18})": detail.layout,
    r"/datasets/(\d{1,18})/audit": study_form.audit_layout,
    r"/datasets/(\d{1,18})/clean": cleaning.layout,
    r"/datasets/(\d{1,18})/rubrics": rubrics.layout,
    r"/datasets/(\d{1,18})/rubrics/new": study_form.rubrics_layout,
}
