"""The fault campaign: real processes, a mixed workload, seeded faults, and a checker. Run `python -m faults`."""
