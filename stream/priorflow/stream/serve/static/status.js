// Whether what the page shows is live, and the form that asks for the token.

import { Refusal, keepToken, token } from "./api.js";
import { byId, name, render, say } from "./dom.js";
import { clock, duration } from "./format.js";

const STALE_SECONDS = 5;

let answered = null;
let stalled = null; // since when events have waited with nothing being read

function show(tone, label, ...notice) {
  byId("status").className = tone;
  render(byId("status"), label);
  say(byId("notice"), notice);
}

export function showService({ name: service, ready, staleness, problem, models }) {
  answered = new Date();
  document.title = `${service} · priorflow`;
  render(byId("service"), name(service));
  byId("login").hidden = true;
  byId("board").hidden = false;
  byId("panels").hidden = !ready;
  const unread = models.filter(({ lag, rate, paused }) => lag > 0 && rate === 0 && !paused);
  stalled = unread.length ? (stalled ?? answered) : null;
  const cause = problem && ` (${problem})`;
  if (!ready) {
    const advice =
      "If this lasts, check that Kafka is up and that a worker has run: priorflow run -c CONFIG.";
    show(
      "warn",
      "Not ready",
      "The server has not caught up with the posteriors yet",
      cause,
      `. ${advice}`,
    );
  } else if (staleness > STALE_SECONDS) {
    show(
      "warn",
      "Stale",
      `These figures are ${duration(staleness)} old`,
      cause,
      ". Check the server's connection to Kafka.",
    );
  } else if (stalled && answered - stalled > 1000 * STALE_SECONDS) {
    const advice = " has events that no worker is reading. Start one: priorflow run -c CONFIG.";
    show("warn", "Not learning", name(unread[0].name), advice);
  } else if (problem) {
    show("warn", "Problem", `Some figures may be missing or old: ${problem}`);
  } else {
    show("good", "Live");
  }
}

export function showFailure(error) {
  const cause =
    error instanceof Refusal
      ? `The server answered: ${error.message}.`
      : "The server does not answer.";
  const age = answered && ` These figures are from ${clock(answered)}.`;
  show("bad", "Disconnected", cause, age, " Check that it is running; this page keeps trying.");
}

export function askForToken() {
  show("warn", "Locked");
  byId("board").hidden = true;
  byId("login").hidden = false;
  byId("refused").hidden = !token();
  byId("token").focus();
}

export function onToken(refresh) {
  byId("login").addEventListener("submit", (event) => {
    event.preventDefault();
    keepToken(byId("token").value.trim());
    byId("login").reset();
    refresh();
  });
}
