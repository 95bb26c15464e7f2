"""`--replicas`: holds the ranks of one run against each other."""
