"""Making versions. Each fit or import is a job, run in a process of its own."""
