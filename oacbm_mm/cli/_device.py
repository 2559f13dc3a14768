"""The flag of every command that can choose where its model runs."""

import argparse


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", help="cpu, cuda:0, mps, ... (default: a GPU if there is one, but never mps)"
    )
