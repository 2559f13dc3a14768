"""Measuring a model: the paper's tables, the audit and the benchmark."""
