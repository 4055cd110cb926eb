// Making and updating elements. Strings only ever become text nodes or attribute values.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `el("a.row", {href}, "text")`. Attributes and children that are null or false are left out. */
export function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    // The content security policy refuses a style attribute, but not the style object.
    if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** A user's text, boxed so that its length and direction leave its neighbours alone. */
export const name = (text) => el("bdi", { title: text }, text.trim() ? text : JSON.stringify(text));

/** Labelled figures, from `[label, value]` pairs. */
export const facts = (pairs) =>
  el(
    "dl",
    {},
    pairs.map(([label, value]) => el("div", {}, el("dt", {}, label), el("dd", {}, value))),
  );

/**
 * Give `parent` these children, changing only what differs, so that focus, selection and scroll
 * survive. Children are matched by `data-id`, or else by position.
 */
export function render(parent, ...children) {
  const identity = (node, index) => `${node.nodeName} ${node.dataset?.id ?? index}`;
  const old = new Map([...parent.childNodes].map((node, index) => [identity(node, index), node]));
  const wanted = present(children).map((child, index) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const id = identity(fresh, index);
    const node = old.get(id);
    old.delete(id);
    return node ? update(node, fresh) : fresh;
  });
  const kept = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  arrange(parent, wanted);
}

/** Like `render`, but hides `parent` while it has nothing to say. */
export function say(parent, ...children) {
  render(parent, ...children);
  parent.hidden = !parent.hasChildNodes();
}

function update(node, fresh) {
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) === value) continue;
    if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  render(node, ...fresh.childNodes);
  return node;
}

function arrange(parent, wanted) {
  if (wanted.every((node, index) => parent.childNodes[index] === node)) return;
  // A node that moves loses its focus and selection, so the others move around that one.
  const holding = (inner) => wanted.find((node) => node.contains(inner));
  const pinned = holding(document.activeElement) ?? holding(getSelection().anchorNode);
  let cursor = parent.firstChild;
  for (const node of wanted) {
    if (node === cursor || node === pinned) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}
