"""What the command line offers beside tuning: benchmarks, machine code, data sets and reports."""
