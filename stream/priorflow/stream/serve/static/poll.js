// One round of requests at a time, and none while the tab is hidden.

const PAUSE_MS = 1000;

/**
 * Run `round(signal)` over and over, until it gives false. The function returned abandons the
 * round in flight and starts another at once.
 */
export function poll(round) {
  let running, timer;

  async function restart() {
    running?.abort();
    clearTimeout(timer);
    if (document.hidden) return;
    const { signal } = (running = new AbortController());
    let again = true;
    try {
      again = (await round(signal)) !== false;
    } finally {
      if (again && !signal.aborted) timer = setTimeout(restart, PAUSE_MS);
    }
  }

  document.addEventListener("visibilitychange", restart);
  restart();
  return restart;
}
