"""Finds the images and audio in a dataset's rows, and puts their marks in the tasks' messages."""
