"""Real servers on free loopback ports, for the tests, the benchmark and the chaos run."""
