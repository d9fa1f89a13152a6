// Draws the map on a canvas, where users' text can only ever be text.

import { RADIANS, nameSpot } from "./map-shapes.js";

const GRID_PX = 90;
const SCALE_BAR_PX = 120;
const NAMED_FROM_PX = 40;
const MAX_LABELS = 120;
const MAX_LABEL_CHARACTERS = 28;
const MAX_TRAILS = 500;
const HUES = [215, 335, 275, 195, 5, 245, 305];

export function paint(canvas, view, fences, objects) {
  const ratio = devicePixelRatio;
  Object.assign(canvas, { width: view.width * ratio, height: view.height * ratio });
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const [ground, dim, text, accent, warn, glow, tone] = ["field", "dim", "text", "accent", "warn", "glow", "mark-tone"].map(colour);
  pen.scale(ratio, ratio);
  Object.assign(pen, { font: `11px ${colour("mono")}`, lineJoin: "round", lineCap: "round", textBaseline: "middle" });
  const labels = graticule(pen, view, colour("line"), dim);

  const names = [];
  for (const { shape, name, held, subscribed } of fences) {
    const ink = held ? warn : subscribed ? accent : dim;
    for (const shift of view.shiftsOf(shape.box)) {
      pen.setLineDash(subscribed ? [6, 4] : []);
      outline(pen, view, shape, shift, { ink: held ? glow : ink, width: held ? 2 : 1.25, opacity: held ? 0.17 : 0.07, ground, hollow: true });
      const { box: [left, low, right, high], x, y, liftPx } = (shape.spot ??= nameSpot(shape));
      if (Math.max((right - left) * view.scaleX, (high - low) * view.scale) < NAMED_FROM_PX) continue;
      names.push({ text: name, x: view.across(x + shift), y: view.down(y) - liftPx, ink, centred: true });
    }
  }
  pen.setLineDash([]);
  labels.push(...names.slice(0, MAX_LABELS));
  const events = new Map([...new Set(objects.map((one) => one.event))].sort().map((event, number) => [event, number]));
  for (const { shape, trail, event, key } of objects) {
    const ink = `hsl(${HUES[events.get(event) % HUES.length]} ${tone})`;
    for (const shift of view.shiftsOf(shape.box)) {
      if (trail.length && objects.length <= MAX_TRAILS) fade(pen, view, [...trail, ...shape.points], shift, ink);
      outline(pen, view, shape, shift, { ink, width: 2, opacity: 0.14, ground });
      const [, low, right, high] = shape.box;
      if (objects.length > MAX_LABELS) continue;
      labels.push({ text: key ?? event, x: view.across(right + shift) + 9, y: view.down((low + high) / 2), ink: text });
    }
  }
  write(pen, [scaleBar(pen, view, text), ...labels], ground);
}

function outline(pen, view, shape, shift, { ink, width, opacity, ground, hollow }) {
  const trace = (positions) =>
    positions.forEach(([x, y], number) => pen[number ? "lineTo" : "moveTo"](view.across(x + shift), view.down(y)));
  Object.assign(pen, { strokeStyle: ink, fillStyle: ink, lineWidth: width });
  for (const rings of shape.polygons) {
    pen.beginPath();
    for (const ring of rings) {
      trace(ring);
      pen.closePath();
    }
    pen.globalAlpha = opacity;
    pen.fill("evenodd");
    pen.globalAlpha = 1;
    pen.stroke();
  }
  pen.beginPath();
  shape.lines.forEach(trace);
  pen.stroke();
  Object.assign(pen, hollow ? { fillStyle: ground } : { strokeStyle: ground, lineWidth: 1.5 });
  for (const [x, y] of shape.points) {
    pen.beginPath();
    pen.arc(view.across(x + shift), view.down(y), 5, 0, 2 * Math.PI);
    pen.fill();
    pen.stroke();
  }
}

function fade(pen, view, trail, shift, ink) {
  const head = trail.at(-1)[0];
  const pixels = trail.map(([x, y]) => [view.across(x + shift + (view.frame ? 0 : 360 * Math.round((head - x) / 360))), view.down(y)]);
  Object.assign(pen, { strokeStyle: ink, lineWidth: 2.5, lineCap: "butt" });
  for (let step = 1; step < pixels.length; step++) {
    pen.globalAlpha = (0.7 * step) / pixels.length;
    pen.beginPath();
    pen.moveTo(...pixels[step - 1]);
    pen.lineTo(...pixels[step]);
    pen.stroke();
  }
  Object.assign(pen, { globalAlpha: 1, lineCap: "round" });
}

/** The largest of 1, 2 and 5 times a power of ten that is no larger. */
function rounded(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  return power * ([5, 2].find((one) => one * power <= most) ?? 1);
}

/** Returns the labels of its lines. */
function graticule(pen, view, line, ink) {
  const [[left, high], [right, low]] = [view.at(0, 0), view.at(view.width, view.height)];
  const marks = (from, to, scale) => {
    const most = (2 * GRID_PX) / scale;
    const step = !view.frame && most >= 15 ? [90, 30, 15].find((one) => one <= most) : rounded(most);
    const first = Math.ceil(from / step);
    return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, number) => (first + number) * step);
  };
  const name = (value, [below, above]) => {
    const short = +value.toFixed(8);
    return view.frame ? `${short} m` : `${Math.abs(short)}°${short % 180 ? (short < 0 ? below : above) : ""}`;
  };
  const labels = [];
  pen.fillStyle = line;
  for (const x of marks(left, right, view.scaleX)) {
    pen.fillRect(Math.round(view.across(x)), 0, 1, view.height);
    labels.push({ text: name(view.frame ? x : x - 360 * Math.round(x / 360), "WE"), x: view.across(x) + 5, y: 11, ink });
  }
  for (const y of marks(low, high, view.scale).filter((y) => view.frame || Math.abs(y) <= 90)) {
    pen.fillRect(0, Math.round(view.down(y)), view.width, 1);
    labels.push({ text: name(y, "SN"), x: 6, y: view.down(y) - 8, ink });
  }
  return labels;
}

/** It is true along the parallel through the middle. Returns its label. */
function scaleBar(pen, view, ink) {
  const metresPerPixel = (view.unitMetres * (view.frame ? 1 : Math.max(1e-3, Math.cos(view.y * RADIANS)))) / view.scaleX;
  const metres = rounded(SCALE_BAR_PX * metresPerPixel);
  const [right, y, length] = [view.width - 14, view.height - 14, metres / metresPerPixel];
  Object.assign(pen, { strokeStyle: ink, lineWidth: 1.5 });
  pen.stroke(new Path2D(`M${right} ${y - 5}v5h${-length}v-5`));
  const text = metres < 1000 ? `${+metres.toPrecision(1)} m` : `${metres / 1000} km`;
  return { text, x: right - length / 2, y: y - 10, ink, centred: true };
}

/** A label that would cover an earlier one is left out. */
function write(pen, labels, ground) {
  const taken = [];
  Object.assign(pen, { strokeStyle: ground, lineWidth: 3 });
  for (const { text, x, y, ink, centred } of labels) {
    const short = text.length > MAX_LABEL_CHARACTERS ? `${text.slice(0, MAX_LABEL_CHARACTERS)}…` : text;
    const { width } = pen.measureText(short);
    const left = centred ? x - width / 2 : x;
    if (taken.some((one) => Math.abs(one.y - y) < 12 && left < one.right + 4 && one.left < left + width + 4)) continue;
    taken.push({ left, right: left + width, y });
    pen.fillStyle = ink;
    pen.strokeText(short, left, y);
    pen.fillText(short, left, y);
  }
}
