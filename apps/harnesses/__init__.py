"""The library of harness configs: those that users saved, in versions, and those that Rollhouse ships."""
