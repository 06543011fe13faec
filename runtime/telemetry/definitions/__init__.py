"""The rows of the metric catalogue, by the part that logs them."""
