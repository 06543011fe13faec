"""The addresses of the pages of judges, clusters and users."""

from frontend.pages import Routes
from frontend.pages.admin import cluster_nodes, clusters, judges, slurm_form, users

ROUTES: Routes = {
    r"/judges": judges.layout,
    r"/judges/new": judges.form_layout,
    r"/judges/(\d{1,18})": judges.form_layout,
    r"/clusters": clusters.layout,
    r"/clusters/new": clusters.form_layout,
    r"/clusters/slurm": slurm_form.layout,
    r"/clusters/(\d{1,18})": cluster_nodes.layout,
    r"/clusters/(\d{1,18})/edit": clusters.form_layout,
    r"/users": users.layout,
    r"/users/(\d{1,18})": users.account_layout,
    r"/account": users.account_layout,
}
