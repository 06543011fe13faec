"""The addresses of the pages of the disk and the bin."""

from frontend.pages import Routes
from frontend.pages.storage import bin, disk

ROUTES: Routes = {
    r"/storage": disk.layout,
    r"/bin": bin.layout,
}
