"""The model of the monitors that were saved in format 1. They go on giving the answers that they gave."""
