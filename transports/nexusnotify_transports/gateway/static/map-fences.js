// Fences: the areas of the cluster's subscriptions, and those of a file that never leaves the tab.

import { call } from "./api.js";
import { asFence, isEmpty } from "./map-drawings.js";
import { each, holds, shapeOf } from "./map-shapes.js";

const PATIENCE_MS = 15000;
const MAX_FILE_BYTES = 32 * 2 ** 20;
const MAX_FILE_FENCES = 50000;
const MAX_FILE_POSITIONS = 1000000;
const JUDGE_FOR_MS = 12;

export const fences = { subscribed: [], cutShort: false, loaded: [], fileName: "" };
let lastAnswer = "";
let turn = 0;
let next = 0; // it goes round, so that every fence gets its turn however often things move
let judgedCount = 0;

export function forgetSubscribed() {
  turn++; // an answer that is on its way is for another pattern or token
  lastAnswer = "";
  Object.assign(fences, { subscribed: [], cutShort: false });
}

export async function fetchSubscribed(pattern) {
  const mine = ++turn;
  const path = `dashboard/fences?${new URLSearchParams({ pattern })}`;
  const text = await (await call(path, { signal: AbortSignal.timeout(PATIENCE_MS) })).text();
  if (mine !== turn || text === lastAnswer) return;
  lastAnswer = text;
  const answer = JSON.parse(text);
  fences.cutShort = answer.cut_short;
  fences.subscribed = answer.fences.map(({ pattern, area, relation, crs }) => ({
    name: relation === "intersects" ? pattern : `${pattern} (${relation})`,
    shape: shapeOf(area, crs ?? "", "area"),
    subscribed: true,
  }));
}

export async function loadFile(file, frame) {
  if (file.size > MAX_FILE_BYTES) throw new Error(`it is larger than the limit of ${MAX_FILE_BYTES / 2 ** 20} MiB (simplify it)`);
  const kept = { name: file.name, text: await file.text(), frame };
  useFile(kept);
  try {
    sessionStorage.removeItem("fences");
    sessionStorage.setItem("fences", JSON.stringify(kept));
  } catch {} // with no room or no storage, they last until the page is loaded again
}

export function unloadFile() {
  Object.assign(fences, { loaded: [], fileName: "" });
  try {
    sessionStorage.removeItem("fences");
  } catch {}
}

function useFile({ name, text, frame }) {
  const root = JSON.parse(text);
  let [count, positions] = [0, 0];
  const read = (feature, at) => {
    const isFeature = feature?.type === "Feature";
    const [geometry, its] = isFeature ? [feature.geometry, `${at}.geometry`] : [feature, at];
    if ((isFeature && !geometry) || isEmpty(geometry)) return [];
    const shape = shapeOf(asFence(geometry, feature?.properties, at), frame, its);
    if (++count > MAX_FILE_FENCES || (positions += shape.size) > MAX_FILE_POSITIONS) {
      throw new Error(`${at} is past the limit of ${MAX_FILE_FENCES} fences or ${MAX_FILE_POSITIONS} positions (simplify it)`);
    }
    const { name, Name, NAME } = feature.properties ?? {};
    return [{ name: String(name ?? Name ?? NAME ?? feature.id ?? `fence ${count}`), shape }];
  };
  const loaded = root?.type === "FeatureCollection" ? each(root.features, "features", read).flat() : read(root, "its content");
  if (!loaded.length) throw new Error("it holds no geometry");
  Object.assign(fences, { loaded, fileName: name });
}

export const judgeAgain = () => (judgedCount = 0);

/** Count the points in each fence, for a short while. True once all of the counts are fresh. */
export function judge(shown, points) {
  const deadline = performance.now() + JUDGE_FOR_MS;
  for (; judgedCount < shown.length; judgedCount++) {
    if (performance.now() > deadline) return false;
    const fence = shown[(next = (next + 1) % shown.length)];
    fence.held = points.reduce((count, point) => count + holds(fence.shape, point), 0);
  }
  return true;
}

try {
  useFile(JSON.parse(sessionStorage.getItem("fences")));
} catch {} // none was kept
