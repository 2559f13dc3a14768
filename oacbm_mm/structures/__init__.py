"""The plain values that pass between stages. Importing this package loads no torch."""
