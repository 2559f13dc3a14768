// Draws the photo or the object's crop of it, one concept's map and the object's outline.

const CANVAS_SIDE = 640;

// Map value, then red, green, blue and alpha. The core stays clear enough to see the part.
const STOPS = [
  [0, 12, 16, 40, 88],
  [0.15, 96, 36, 120, 110],
  [0.35, 236, 72, 84, 140],
  [0.6, 255, 170, 40, 128],
  [1, 255, 240, 150, 48],
];

const PALETTE = new Uint32Array(
  Uint8ClampedArray.from(
    range(256).flatMap((level) => {
      const upper = Math.max(1, STOPS.findIndex(([at]) => at >= level / 255));
      const [[from, ...low], [to, ...high]] = STOPS.slice(upper - 1);
      const share = (level / 255 - from) / (to - from);
      return low.map((channel, index) => channel + share * (high[index] - channel));
    }),
  ).buffer,
);

// For each of `count` pixels: the two cells around its centre, and the share of the second.
function neighbours(count, cells) {
  return range(count).map((pixel) => {
    const at = Math.min(Math.max(((pixel + 0.5) * cells) / count - 0.5, 0), cells - 1);
    return { low: Math.floor(at), high: Math.ceil(at), share: at % 1 };
  });
}

// One grid, enlarged bilinearly to the canvas, in 0..1.
function enlarge(grids, number, { width, height }) {
  const cells = grids.cells.subarray(number * grids.width * grids.height);
  const columns = neighbours(width, grids.width);
  const values = new Float32Array(width * height);
  const line = new Float32Array(grids.width);
  let pixel = 0;
  for (const row of neighbours(height, grids.height)) {
    for (let x = 0; x < grids.width; x++) {
      const top = cells[row.low * grids.width + x];
      line[x] = (top + row.share * (cells[row.high * grids.width + x] - top)) / grids.levels;
    }
    for (const { low, high, share } of columns) {
      values[pixel++] = line[low] + share * (line[high] - line[low]);
    }
  }
  return values;
}

function paint(canvas, fill) {
  const image = new ImageData(canvas.width, canvas.height);
  fill(image.data);
  canvas.getContext("2d").putImageData(image, 0, 0);
}

// A smooth line where the mask crosses the threshold: the distance to it is excess over slope.
function drawOutline(photo) {
  const canvas = byId("outline");
  const { width, height } = canvas;
  const mask = enlarge(photo.mask, 0, canvas);
  paint(canvas, (pixels) => {
    pixels.fill(255);
    for (let y = 0, at = 0; y < height; y++) {
      for (let x = 0; x < width; x++, at++) {
        const across = mask[at + (x < width - 1)] - mask[at - (x > 0)];
        const down = mask[at + width * (y < height - 1)] - mask[at - width * (y > 0)];
        const slope = Math.sqrt(across * across + down * down) / 2;
        const distance = Math.abs(mask[at] - photo.objectAbove) / slope;
        pixels[4 * at + 3] = slope ? 255 * (1.4 - distance) : 0;
      }
    }
  });
}

// What the object was read in, as x, y, width and height in the photo's pixels.
function windowOf({ crop, size }) {
  const [x0, y0, x1, y1] = crop?.window ?? [0, 0, ...size];
  return [x0, y0, x1 - x0, y1 - y0];
}

function drawPhoto(photo, name) {
  const [, , width, height] = windowOf(photo);
  const scale = CANVAS_SIDE / Math.max(width, height);
  for (const canvas of [byId("map"), byId("outline")]) {
    canvas.width = Math.ceil(width * scale);
    canvas.height = Math.ceil(height * scale);
  }
  byId("frame").classList.remove("doubtful");
  byId("frame-holder").style.setProperty("--aspect", width / height);
  Object.assign(byId("picture"), { src: (photo.crop ?? photo).picture, alt: name });
  drawOutline(photo);
}

// Colours a canvas by one of the maps, and returns its highest value.
function paintMap(canvas, maps, number) {
  const values = enlarge(maps, number, canvas);
  let highest = 0;
  paint(canvas, (bytes) => {
    const pixels = new Uint32Array(bytes.buffer);
    for (let at = 0; at < values.length; at++) {
      pixels[at] = PALETTE[Math.round(255 * values[at])];
      highest = Math.max(highest, values[at]);
    }
  });
  return highest;
}

function drawMap(photo, concept) {
  const number = photo.mapOf[concept];
  byId("peak").style.visibility = paintMap(byId("map"), photo.maps, number) ? "" : "hidden";
  const [x, y] = photo.peaks[number];
  Object.assign(byId("peak").style, { left: `${100 * x}%`, top: `${100 * y}%` });
  byId("frame").classList.toggle("doubtful", isDoubtful(photo, concept));
}

function isDoubtful(photo, concept) {
  return photo.doubtfulParts.includes(photo.vocabulary.partOf[concept]);
}
