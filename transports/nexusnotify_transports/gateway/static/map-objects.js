// The latest location of each event and key. Past a limit, those that were quiet longest go.

import { shapeOf } from "./map-shapes.js";

const MAX_OBJECTS = 5000;
const MAX_POSITIONS = 200000;
const TRAIL_POSITIONS = 24;

export const objects = new Map();
let positions = 0;

export function clearObjects() {
  objects.clear();
  positions = 0;
}

export function place({ event, key, time, location, crs }) {
  let shape;
  try {
    shape = shapeOf(location, crs ?? "", "location");
  } catch {
    return; // it has none
  }
  const id = JSON.stringify([event, key]);
  const before = objects.get(id);
  const goesOn = before?.shape.frame === shape.frame && isPoint(before.shape) && isPoint(shape);
  const trail = goesOn ? [...before.trail.slice(1 - TRAIL_POSITIONS), ...before.shape.points] : [];
  if (before) forget(id);
  objects.set(id, { event, key, time, shape, trail });
  positions += shape.size;
  while (objects.size > MAX_OBJECTS || positions > MAX_POSITIONS) forget(objects.keys().next().value);
}

const isPoint = (shape) => shape.size === 1;

function forget(id) {
  positions -= objects.get(id).shape.size;
  objects.delete(id);
}
