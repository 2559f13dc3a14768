"""Measure teaching, with clicks and answers simulated from true labels, over several seeds.

python -m benchmarks.teaching birds [--every N]
python -m benchmarks.teaching cars [--size N] [--fast]
python -m benchmarks.teaching latency [--photos N]
python -m benchmarks.teaching misfiled [--trials N]
"""

import argparse
import io
import random
import shutil
import threading
import time
from collections import defaultdict
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from playwright.sync_api import sync_playwright
from scipy import ndimage

from benchmarks.truth import DATA, show
from oacbm_mm.apis.fit import fit
from oacbm_mm.concepts import ConceptTree, Row, read_tree
from oacbm_mm.datasets.grouping import group_by, in_turn
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.datasets.layouts.answers import Answers, PhotoAnswers, write_answers
from oacbm_mm.datasets.layouts.cub import read_cub
from oacbm_mm.datasets.layouts.partial import all_photos
from oacbm_mm.datasets.readers import CUBDataset
from oacbm_mm.engine.building import batches
from oacbm_mm.evaluation.pointing_metric import PointingMetric
from oacbm_mm.io.photos import read_frame
from oacbm_mm.layers.pooling import peak_points
from oacbm_mm.memory import keep_freed_memory, peak_memory
from oacbm_mm.teaching.learner import Learner
from oacbm_mm.teaching.maps import LiveMaps, locate
from oacbm_mm.teaching.server import listen, make_server
from oacbm_mm.teaching.session import open_session
from oacbm_mm.teaching.suggestions import most_telling

SEEDS, COUNTS = range(3), (1, 5, 20)
BIRDS, FOLDER = 200, 150  # Training photos in all, and in one seed's folder.
CARS, CLICKED_CARS = 40, 10
FLOWERS_A_CLASS = 10


def link(photos, folder):
    for name, photo in photos.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(photo.resolve())
    return folder


def some_birds():
    source = read_cub(DATA / "cub50", "train")
    shuffled = random.Random(0).sample(source.samples, len(source.samples))
    return source, in_turn(group_by((one.object, one) for one in shuffled).values())[:BIRDS]


def report(figures):
    for name, values in figures.items():
        show(f"{name} (±{np.std(values, ddof=1):.1f})", np.mean(values))


def clicks_on(bird, source):
    points = tuple(sorted((source.parts[part], x, y) for part, x, y in bird.points))
    return PhotoAnswers(read_frame(bird.photo).size, points=points)


def suggested(snapshot, count):
    done, order = np.zeros(len(snapshot.numbers), bool), []
    for _ in range(count):
        order.append(most_telling(snapshot.looks, done)[0])
        done[order[-1]] = True
    return snapshot.numbers[order].tolist()


def first_clicks(said, count):
    """Take photos until `count` clicks are made. The last may get only some of its own."""
    taken = {}
    for key, one in said.items():
        if left := count - sum(len(other.points) for other in taken.values()):
            taken[key] = replace(one, points=one.points[:left])
    return taken


def pointing(maps, snapshot, answers, frozen, samples):
    for part in snapshot.tree.parts:
        maps([], part, answers, snapshot)
    metric = PointingMetric()
    for features, sample in zip(frozen, samples, strict=True):
        own = locate(maps.mask_head, maps.neck, features[None], snapshot.tree.parts, snapshot.parts)
        sample.pred_points = peak_points(own[0], sample.ori_shape)
        metric.process(None, [sample.to_dict()])
    return metric.compute_metrics(metric.results)["pointing"]


@torch.no_grad()
def birds(args, work):
    (source, pool), figures, test = some_birds(), defaultdict(list), None
    bare = Answers(rows=source.default_tree().rows)
    for seed in SEEDS:
        chosen = {f"{b.object}/{b.photo.name}": b for b in random.Random(seed).sample(pool, FOLDER)}
        folder = link({key: bird.photo for key, bird in chosen.items()}, work / str(seed))
        learner = Learner(all_photos(read_source(folder)), work / "labels.json", None, None)
        for number in range(len(learner.photos)):
            learner.photos.encode(number)
        snapshot, model = learner.fit(bare), learner.model
        test = test or encoded_test_birds(model, learner.photos.pipeline, args.every)
        ours = [learner.photos.keys[number] for number in suggested(snapshot, max(COUNTS))]
        ours, others = ({key: clicks_on(chosen[key], source) for key in k} for k in (ours, chosen))
        ways = {"no clicks": {}}
        for count in COUNTS:
            ways[f"{count} suggested"] = said = dict(islice(ours.items(), count))
            ways[f"{count} random"] = dict(islice(others.items(), count))
            clicks = sum(len(one.points) for one in said.values())
            ways[f"random, as many clicks as {count} suggested"] = first_clicks(others, clicks)
        for name, said in ways.items():
            figure = pointing(LiveMaps(learner), snapshot, replace(bare, photos=said), *test)
            figures[f"Pointing, {name}"].append(figure)
    report(figures)


def encoded_test_birds(model, pipeline, every):
    steps = [{**step, "type": f"mmseg.{step['type']}"} for step in pipeline]
    steps[2]["annotations"] = False
    data = CUBDataset(DATA / "cub50", "test", pipeline=steps, test_mode=True)
    frozen, samples = [], []
    for inputs, some in batches(model, data, range(0, len(data), every)):
        frozen += model.grounder.encode(inputs).frozen.half().cpu()
        samples += some
    return frozen, samples


def deepest_clicks(car, source):
    """Click each part where it is farthest from its edge."""
    frame, points = read_frame(car.photo), []
    labels = car.labels(frame).parts
    for part in np.unique(labels[labels >= 0]):
        depth = ndimage.distance_transform_edt(np.pad(labels == part, 1))[1:-1, 1:-1]
        y, x = np.unravel_index(depth.argmax(), depth.shape)
        points.append((source.parts[part], x + 0.5, y + 0.5))
    return PhotoAnswers(frame.size, points=tuple(sorted(points)))


def cars(args, work):
    source, figures = (
        read_source(DATA / "car-parts/trainingset/annotations.json"),
        defaultdict(list),
    )
    pool = {car.photo.name: car for car in random.Random(0).sample(source.samples, CARS)}
    folder, file = (
        link({k: car.photo for k, car in pool.items()}, work / "cars"),
        work / "labels.json",
    )
    tree = ConceptTree(Row("", part.replace("_", " ")) for part in source.parts)
    options = {"model.grounder.backbone.fast": args.fast}
    for seed in SEEDS:
        keys = random.Random(seed).sample(sorted(pool), CLICKED_CARS)
        clicks = {key: deepest_clicks(pool[key], source) for key in keys}
        denied = {
            key: replace(one, absent=tuple(sorted({*source.parts} - {p[0] for p in one.points})))
            for key, one in clicks.items()
        }
        for name, said in {"clicks alone": clicks, "and the rest not there": denied}.items():
            write_answers(Answers(said, tree.rows), file, folder)
            val, out = DATA / "car-parts/testset/annotations.json", work / f"{name} {seed}"
            with redirect_stdout(io.StringIO()):
                metrics = fit(folder, out, val=val, labels=file, size=args.size, options=options)
            figures[f"mIoU, {name}"].append(metrics["pred_all/seen"])
            figures[f"The same inside the true object, {name}"].append(metrics["oracle_all/seen"])
    report(figures)


def misfiled(args, work):
    """Each trial draws ten photos of each of the nine flowers, and gives one another class.

    The towers run once on each photo, and the trials share those features.
    """
    source, rows = (
        all_photos(read_source(DATA / "flowers/train")),
        read_tree(DATA / "flowers/concepts.csv").rows,
    )
    learner = Learner(source, work / "labels.json", None, None)
    photos, ranks, lengths = learner.photos, [], []
    folders = group_by((one.object, number) for number, one in enumerate(source.samples))
    for trial in range(args.trials):
        draw = random.Random(trial)
        drawn = [n for numbers in folders.values() for n in draw.sample(numbers, FLOWERS_A_CLASS)]
        truth = source.samples[moved := draw.choice(drawn)].object
        wrong = draw.choice(sorted(folders.keys() - {truth}))
        said = {
            key: PhotoAnswers(
                photos.size(n), wrong if n == moved else None, left_out=n not in drawn
            )
            for n, key in enumerate(photos.keys)
        }
        for number in set(drawn) - photos.encoded:
            photos.encode(number)
        listed = list(learner.fit(Answers(said, rows)).doubts)
        ranks.append(listed.index(moved) + 1 if moved in listed else np.inf)
        lengths.append(len(listed))
        print(f"{truth} as {wrong}: place {ranks[-1]} of {len(listed)}", flush=True)
    for name, last in {"first": 1, "among the first three": 3, "at all": len(photos)}.items():
        show(f"Trials in which it is listed {name}, %", 100 * np.mean(np.array(ranks) <= last))
    show("Photos listed, mean", np.mean(lengths))


def wait_for(done):
    start = time.monotonic()
    while not done():
        time.sleep(0.1)
    return time.monotonic() - start


def time_clicks(page, count=20):
    """Click on `count` photos, each until the page has painted all its maps again."""
    seconds, idle = [], "document.body.ariaBusy === 'false'"
    for number in range(count):
        page.locator("#gallery .thumb").nth(number).click()
        page.wait_for_function(f"() => view.card.id === {number} && {idle}")
        time.sleep(random.Random(number).uniform(0.5, 4))  # So some clicks fall into a fit.
        start = time.monotonic()
        page.locator("#frame").click(force=True)
        page.wait_for_function(f"() => view.card.points.length && {idle}")
        seconds.append(time.monotonic() - start)
    return seconds


def latency(args, work):
    """The folder repeats the same birds, so that the towers need not run on thousands."""
    source, pool = some_birds()
    repeated = enumerate(islice(cycle(pool), args.photos))
    folder = link({f"{bird.object}/{n}.jpg": bird.photo for n, bird in repeated}, work / "birds")

    def teach():
        with (
            listen(0) as listener,
            open_session(folder, work / "out", source.default_tree()) as session,
            sync_playwright() as playwright,
        ):
            (server, address), worker = make_server(session, listener), session.worker
            threading.Thread(target=server.run, args=([listener],), daemon=True).start()
            wait_for(lambda: not (worker.waiting or worker.behind))
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(address)
            seconds = time_clicks(page)
            show("Milliseconds from a click to new maps, median", 1000 * np.median(seconds))
            show("The same, at most", 1000 * max(seconds))
            show("Seconds to fit everything again", wait_for(lambda: not worker.behind))
            server.should_exit = True

    show("Peak memory in GB, without the browser", peak_memory(teach) / 1e9)


if __name__ == "__main__":
    measures = {"birds": birds, "cars": cars, "latency": latency, "misfiled": misfiled}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--size", type=int)
    parser.add_argument("--fast", action="store_true", help="int8 towers")
    parser.add_argument("--photos", type=int, default=500)
    parser.add_argument("--trials", type=int, default=50)
    args = parser.parse_args()
    keep_freed_memory()
    with TemporaryDirectory() as work:
        measures[args.measure](args, Path(work))
