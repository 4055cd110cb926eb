// The dashboard's round: read what the URL names, then show it.

import { ownOnly, showAlerts } from "./alerts.js";
import { Refusal, get, takeTokenFromLink } from "./api.js";
import { courseOf } from "./course.js";
import { showDetail, showNoDetail } from "./detail.js";
import { byId, el, name } from "./dom.js";
import { keysQuery, onKeysChange, showKeys } from "./keys.js";
import { showModels } from "./models.js";
import { poll } from "./poll.js";
import { current, keyParams, link, partsOf, pin } from "./route.js";
import { askForToken, onToken, showFailure, showService } from "./status.js";

const FEED = 50;

async function readKey(model, key, signal) {
  try {
    const [record, { alerts }] = await Promise.all([
      get(["models", model.name, "posterior"], keyParams(key), signal),
      get(["alerts"], [["model", model.name], ...keyParams(key)], signal),
    ]);
    return {
      record,
      alerts,
      course: "probability" in record ? await courseOf(record, signal) : null,
    };
  } catch (error) {
    // A link may name a key that this model cannot have. The rest of the page still works.
    if (error instanceof Refusal && error.status < 500 && error.status !== 401) return { error };
    throw error;
  }
}

async function read(signal) {
  const service = await get(["models"], {}, signal);
  const asked = current();
  const model = service.models.find(({ name }) => name === asked.model) ?? service.models[0];
  if (!service.ready) return { service, model };
  const [page, feed] = await Promise.all([
    get(["models", model.name, "posteriors"], keysQuery(model), signal),
    get(["alerts"], { limit: FEED }, signal),
  ]);
  if (asked.model !== null && asked.model !== model.name) {
    return { service, model, page, feed, missing: asked.model };
  }
  const key = asked.key.length ? asked.key : partsOf(page.posteriors[0]?.key);
  const detail = key.length || page.total ? await readKey(model, key, signal) : null;
  return { service, model, page, feed, key, detail };
}

function show({ service, model, page, feed, key, detail, missing }) {
  showService(service);
  showModels(service.models, model);
  if (!service.ready) return;
  if (key) pin(model.name, key);
  showKeys(model, page, link(model.name, key));
  showAlerts(ownOnly.checked ? (detail?.alerts ?? []) : feed.alerts);
  if (detail?.record) {
    showDetail(model, detail);
  } else if (detail) {
    showNoDetail("This key cannot be shown", `${detail.error.message}. Pick one from the list.`);
  } else if (missing !== undefined) {
    showNoDetail("No such model", "This service has no model ", name(missing), ". Pick one above.");
  } else if (model.keys) {
    showNoDetail("No key selected", "Pick one from the list.");
  } else {
    showNoDetail(
      "Waiting for events",
      ["Start a worker with ", el("code", {}, "priorflow run -c CONFIG")],
      [
        ", and send it a file with ",
        el("code", {}, `priorflow send -c CONFIG ${model.topic} FILE`),
        ".",
      ],
    );
  }
}

async function round(signal) {
  takeTokenFromLink();
  const { hash } = location;
  let view;
  try {
    view = await read(signal);
  } catch (error) {
    if (signal.aborted) return false;
    if (error.status === 401) askForToken();
    else showFailure(error);
    return error.status !== 401;
  }
  // The hash changes a moment before its event comes to abort this round.
  if (location.hash === hash) show(view);
  return true;
}

const refresh = poll(round);
addEventListener("hashchange", refresh);
ownOnly.addEventListener("change", refresh);
onKeysChange(refresh);
onToken(refresh);

// Where the panels are stacked, the key that was picked may be out of sight.
byId("panels").addEventListener("click", ({ target }) => {
  const { top } = byId("detail").getBoundingClientRect();
  if (target.closest("a") && (top < 0 || top > innerHeight / 2)) byId("detail").scrollIntoView();
});
