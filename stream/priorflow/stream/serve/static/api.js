// Reading the HTTP API. Addresses are relative, so that the page works behind a path prefix.

const TOKEN = "priorflow.token";
const PATIENCE_MS = 10_000;

/** The server answered, with an error. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = () => sessionStorage.getItem(TOKEN);
export const keepToken = (text) => sessionStorage.setItem(TOKEN, text);

/** A link may bring the token, as `#token=...`. It then leaves the address bar and the history. */
export function takeTokenFromLink() {
  const params = new URLSearchParams(location.hash.slice(1));
  if (!params.has("token")) return;
  keepToken(params.get("token").replace(/[^!-~]/g, ""));
  params.delete("token");
  history.replaceState(null, "", `#${params}`);
}

/** Once `signal` aborts this can only throw, so a late reply never reaches the page. */
export async function get(path, params, signal) {
  const query = new URLSearchParams(params).toString();
  const response = await fetch(
    `v1/${path.map(encodeURIComponent).join("/")}${query && "?"}${query}`,
    {
      headers: token() ? { Authorization: `Bearer ${token()}` } : {},
      cache: "no-store",
      signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]),
    },
  );
  // A proxy's error page is not JSON.
  const body = await (response.ok ? response.json() : response.json().catch(() => null));
  signal.throwIfAborted();
  if (!response.ok) throw new Refusal(response.status, body?.error ?? `HTTP ${response.status}`);
  return body;
}
