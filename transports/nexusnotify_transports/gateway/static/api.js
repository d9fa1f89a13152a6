// Calls to the node. Paths are relative, so a proxy may put the page under any prefix.

// The browser may forbid storage. The token then lasts until the page is loaded again.
let token = "";
try {
  token = sessionStorage.getItem("token") ?? "";
} catch {}

export const hasToken = () => token !== "";

export function useToken(text) {
  token = encodeURIComponent(text.trim()); // leaves a token as it is, and makes a typo fit a header
  try {
    sessionStorage.setItem("token", token);
  } catch {}
}

/** The node answered, and said no. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function call(path, options = {}) {
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `HTTP status ${response.status}`);
}

export function eventPath(id) {
  if (id === "." || id === "..") throw new Refusal(400, `a browser cannot put "${id}" in a URL`);
  return `v1/events/${encodeURIComponent(id)}`;
}

/** Server-sent events as `{event, id, data}`. `EventSource` cannot send a bearer header. */
export async function* serverEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
    const blocks = (rest + part.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      yield Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s)));
    }
  }
}
