"""One module for each page: a `layout` function, and the callbacks that it needs."""
