// The list of a model's keys, with its search, order and pages.

import { bar, scaleNote, scaleOf } from "./bars.js";
import { byId, el, name, render, say } from "./dom.js";
import { count, estimate, short } from "./format.js";
import { rankedArms, rankedCategories } from "./ranking.js";
import { keyName, link } from "./route.js";

const PAGE = 10;
const TYPING_MS = 150;
const ORDERS = [
  ["key", "asc", "A to Z"],
  ["key", "desc", "Z to A"],
  ["n", "desc", "Most trials"],
  ["n", "asc", "Fewest trials"],
  ["time", "desc", "Newest event"],
  ["time", "asc", "Longest idle"],
  ["probability", "desc", "Highest rate"],
  ["probability", "asc", "Lowest rate"],
  ["lower", "desc", "Surely highest"],
  ["upper", "asc", "Surely lowest"],
];

const [search, sort] = [byId("search"), byId("sort")];
let listed = null;
// Pages of wide records are short, so the way back is remembered and not computed.
let offsets = [0];
let next = null;

export function onKeysChange(refresh) {
  let typing;
  const turnTo = (pages) => {
    [offsets, next] = [pages, null];
    refresh();
  };
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(turnTo, TYPING_MS, [0]);
  });
  sort.addEventListener("change", () => turnTo([0]));
  byId("next").addEventListener("click", () => next !== null && turnTo([...offsets, next]));
  byId("previous").addEventListener(
    "click",
    () => offsets.length > 1 && turnTo(offsets.slice(0, -1)),
  );
}

/** The parameters of the page to show. Another model starts afresh. */
export function keysQuery(model) {
  if (model.name !== listed) {
    [listed, offsets, next, search.value] = [model.name, [0], null, ""];
    const orders = ORDERS.filter(([field]) => model.sorts.includes(field));
    sort.replaceChildren(
      ...orders.map(([field, order, label]) => new Option(label, `${field} ${order}`)),
    );
  }
  const [field, order] = sort.value.split(" ");
  return { sort: field, order, search: search.value, offset: offsets.at(-1), limit: PAGE };
}

/** What stands for a key in the list: its rate, likeliest category or leading arm. */
function leading(record) {
  if (record.arms) return rankedArms(record)[0] ?? [];
  if (record.categories) return rankedCategories(record)[0] ?? [];
  return "probability" in record ? [null, record] : [];
}

function row(record, [part, posterior], scale, selected) {
  const href = link(record.model, record.key);
  return el(
    "li",
    { "data-id": href },
    el(
      "a.row",
      { href, "aria-current": href === selected && "true" },
      el("span.lead", {}, keyName(record.key), el("b", {}, posterior && estimate(posterior).mean)),
      part != null &&
        el("span.part.hint", {}, part === record.winner && el("span.good", {}, "★ "), name(part)),
      posterior ? bar(posterior, scale) : el("span"),
      el("span.trials.hint", { title: `${count(record.n)} trials` }, `n ${short(record.n)}`),
    ),
  );
}

function emptiness(model) {
  if (search.value && model.keys)
    return ["No key contains “", name(search.value), "”. Try fewer letters."];
  return ["No events yet. Send some to the topic ", name(model.topic), "."];
}

export function showKeys(model, page, selected) {
  const records = page.posteriors;
  // Keys that expire can take the page from under the reader.
  if (!records.length && offsets.length > 1) return void (offsets = [0]);
  const leaders = records.map(leading);
  const scale = scaleOf(leaders.map(([, posterior]) => posterior).filter(Boolean));
  const offset = offsets.at(-1);
  next = page.next;
  render(
    byId("key-list"),
    records.map((record, i) => row(record, leaders[i], scale, selected)),
  );
  say(byId("scale"), records.length > 0 && scaleNote(scale));
  say(byId("no-keys"), !records.length && emptiness(model));
  render(
    byId("range"),
    `${count(offset + 1)}–${count(offset + records.length)} of ${count(page.total)}`,
  );
  byId("pager").hidden = next === null && !offset;
  // A button that is truly disabled would drop the keyboard's focus.
  byId("previous").ariaDisabled = !offset;
  byId("next").ariaDisabled = next === null;
}
