// A card for each model, and the reasons for the selected one's pause and rejections.

import { byId, el, facts, name, render, say } from "./dom.js";
import { count, plural, short } from "./format.js";
import { link } from "./route.js";

function card(model, selected) {
  return el(
    "a.model",
    { "data-id": model.name, href: link(model.name), "aria-current": selected && "true" },
    el("header", {}, el("strong", {}, name(model.name)), el("span.hint", {}, model.kind)),
    facts([
      ["Events/s", short(model.rate)],
      ["Lag", short(model.lag)],
      ["Keys", short(model.keys)],
      ["Rejected", el(model.rejected ? "span.bad" : "span", {}, short(model.rejected))],
    ]),
    model.paused && el("p.paused", { title: model.paused }, `Paused: ${model.paused}`),
  );
}

function pause({ name: model, paused }) {
  return [
    el("h2", {}, name(model), " is paused"),
    el("p", {}, `It learns nothing for now: ${paused}`),
  ];
}

function rejections({ name: model, rejected, reasons }) {
  const row = ({ reason, count: times }) =>
    el("li", { "data-id": reason }, el("b", {}, count(times)), el("span", { dir: "auto" }, reason));
  return [
    el("h2", {}, name(model), ` recently rejected ${plural(rejected, "event")}`),
    el("ul", {}, reasons.map(row)),
  ];
}

export function showModels(models, selected) {
  render(
    byId("models"),
    models.map((model) => card(model, model === selected)),
  );
  say(byId("paused"), selected?.paused && pause(selected));
  say(byId("rejections"), selected?.rejected > 0 && rejections(selected));
}
