"""Workers: they claim and execute runs, recover the runs of dead workers, and perform maintenance."""
