"""`oacbm teach`."""

import argparse
from contextlib import suppress

from oacbm_mm.cli._data import add_column_arguments, add_data_arguments
from oacbm_mm.cli._device import add_device_argument
from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.cli._llm import positive
from oacbm_mm.cli._runs import add_options_argument
from oacbm_mm.memory import keep_freed_memory

HELP = "Teach a model in your browser: click parts, answer yes or no, and sort photos."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add_column_arguments(parser)
    add = parser.add_argument
    add("--out", metavar="DIR", required=True, help="the folder for labels.json and model.pth")
    add("--concepts", metavar="TREE", help="the tree to start from (default: none)")
    add("--port", type=int, default=8610, help="0 takes any free one (default: 8610)")
    add("--size", type=positive, metavar="PIXELS", help="the side of the model's input")
    add_options_argument(parser)
    add_device_argument(parser)
    add_force_argument(parser)


def run(args: argparse.Namespace) -> int:
    from oacbm_mm.datasets.layouts import Columns
    from oacbm_mm.engine.devices import using_device
    from oacbm_mm.teaching.server import listen, make_server
    from oacbm_mm.teaching.session import open_session

    keep_freed_memory()
    settings = dict(size=args.size, options=args.cfg_options, format=args.format, split=args.split)
    settings["columns"] = Columns(args.image_column, args.label_column, args.group_column)
    with (
        using_device(args.device),
        listen(args.port) as listener,
        open_session(args.data, args.out, args.concepts, force=args.force, **settings) as session,
    ):
        server, address = make_server(session, listener)
        print(f"Open {address}\nEach answer is kept in {session.file}. Ctrl+C stops.", flush=True)
        with suppress(KeyboardInterrupt):
            server.run([listener])
    return 0
