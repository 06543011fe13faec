"""What runs inside a Slurm allocation: a private Ray on its nodes, and the driver or job that uses it."""
