// A fence as people draw it, read by the rules of `Zones`.

import { unquoted } from "./map-shapes.js";

const MAX_DEPTH = 12;
const METRES = new Map([
  ["m meter meters metre metres", 1], ["km kilometer kilometers kilometre kilometres", 1000], ["ft foot feet", 0.3048],
  ["yd yard yards", 0.9144], ["mi mile miles", 1609.344], ["nmi nauticalmiles", 1852],
].flatMap(([names, metres]) => names.split(" ").map((name) => [name, metres])));

const folded = (name) => String(name ?? "").toLowerCase().replace(/[ _()-]/g, "");
const same = (a, b) => unquoted(a?.[0]) === unquoted(b?.[0]) && unquoted(a?.[1]) === unquoted(b?.[1]);
const isClosed = (line) => line.length >= 4 && same(line[0], line.at(-1));
const collection = (geometries) => ({ type: "GeometryCollection", geometries });

export function isEmpty(given, depth = 0) {
  const list = Array.isArray(given) ? given : (given?.coordinates ?? given?.geometries);
  return Array.isArray(list) && depth < MAX_DEPTH && list.every((one) => isEmpty(one, depth + 1));
}

/** Points with a radius become circles, and closed lines polygons. Faults are left for `shapeOf`. */
export function asFence(geometry, properties, at, depth = 0) {
  const type = folded(geometry?.type);
  if (type === "geometrycollection" && Array.isArray(geometry.geometries) && depth < MAX_DEPTH) {
    return collection(geometry.geometries.filter((one) => !isEmpty(one)).map((one) => asFence(one, properties, at, depth + 1)));
  }
  if (!Array.isArray(geometry?.coordinates)) return geometry;
  const parts = type.startsWith("multi") ? geometry.coordinates.filter((one) => !isEmpty(one)) : [geometry.coordinates];
  if (type === "circle") return { ...geometry, radius: unquoted(geometry.radius) };
  if (type.endsWith("point")) {
    const radius = radiusOf(geometry, at) ?? radiusOf(properties, at);
    if (radius) return collection(parts.map((coordinates) => ({ type: "Circle", coordinates, radius })));
  } else if (type.endsWith("linestring") && parts.every(Array.isArray)) {
    const lines = joined(parts);
    if (lines.some(isClosed)) {
      return collection([
        { type: "Polygon", coordinates: lines.filter(isClosed) },
        { type: "MultiLineString", coordinates: lines.filter((line) => !isClosed(line)) },
      ]);
    }
  }
  return type.startsWith("multi") ? { ...geometry, coordinates: parts } : geometry;
}

function radiusOf(members, at) {
  const given = new Map(Object.entries(members ?? {}).filter(([, value]) => (value ?? "") !== "").map(([key, value]) => [folded(key), value]));
  const name = ["", ...METRES.keys()].find((unit) => given.has(`radius${unit}`));
  if (name === undefined) return undefined;
  const [, number, suffix] = /^(.*?)([a-z]*)$/is.exec(String(given.get(`radius${name}`)).trim().slice(0, 100));
  const beside = ["units", "unit"].map((key) => folded(given.get(key))).find((unit) => METRES.has(unit));
  const unit = folded(suffix || name || given.get("radiusunit") || given.get("radiusunits") || beside || "m");
  const metres = unquoted(number) * METRES.get(unit);
  if (!number || !(metres >= 0)) throw new Error(`${at} has a radius that is no length; give a number of metres`);
  return metres || undefined;
}

/** Lines that meet end to end become one. */
function joined(lines) {
  const key = (position) => `${unquoted(position?.[0])},${unquoted(position?.[1])}`;
  const [found, open, ends] = [lines.filter(isClosed), new Set(lines.filter((line) => !isClosed(line))), new Map()];
  for (const line of open) {
    for (const end of [line[0], line.at(-1)].map(key)) ends.get(end)?.push(line) ?? ends.set(end, [line]);
  }
  for (const first of open) {
    const path = [...first];
    open.delete(first);
    while (!isClosed(path)) {
      const meeting = ends.get(key(path.at(-1)));
      const next = meeting.length === 2 && meeting.find((line) => open.has(line));
      if (!next) break;
      open.delete(next);
      for (const position of (same(next[0], path.at(-1)) ? next : [...next].reverse()).slice(1)) path.push(position);
    }
    found.push(path);
  }
  return found;
}
