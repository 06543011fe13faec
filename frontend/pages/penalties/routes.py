"""The addresses of the pages of rules, penalties and hack flags."""

from frontend.pages import Routes
from frontend.pages.penalties import alignment, bindings, hacks, rules

ROUTES: Routes = {
    r"/rules": rules.layout,
    r"/rules/new": rules.new_layout,
    r"/runs/(\d{1,18})/penalties": bindings.layout,
    r"/runs/(\d{1,18})/hacks": hacks.layout,
    r"/runs/(\d{1,18})/hacks/data": alignment.layout,
}
