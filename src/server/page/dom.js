// Building elements, and putting them on the page. Text from the server only ever becomes text
// nodes.

/**
 * @typedef {Node | string} Content
 * @typedef {[title: string, className: string]} Column
 * @typedef {{key: string, cells: Content[]}} Row the key tells the same row in a later refresh
 */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} tag @param {string} className @param {(Content | false)[]} content */
export function element(tag, className, ...content) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...content.filter((item) => item !== false));
  return made;
}

/** @param {string} text */
export const note = (text) => element("p", "", text);

/** @param {string} id @param {string} label @param {() => void} act @param {string} [className] */
export function button(id, label, act, className = "") {
  return Object.assign(element("button", className, label), { id, onclick: act });
}

/** @param {string} className @param {"width" | "height"} side @param {number} share */
export function bar(className, side, share) {
  const made = element("i", className);
  made.style[side] = `${(share * 100).toFixed(1)}%`;
  return made;
}

/** @param {string} key @param {HTMLElement} made */
export function keyed(key, made) {
  made.dataset.key = key;
  return made;
}

/** @param {Column[]} columns @param {Row[]} rows */
export function table(columns, rows) {
  const head = columns.map(([title, className]) => element("th", className, title));
  /** @param {Content} content @param {number} i */
  const cell = (content, i) => {
    const made = element("td", columns[i][1], content);
    made.dataset.title = columns[i][0];
    return made;
  };
  const body = rows.map(({ key, cells }) => keyed(key, element("tr", "", ...cells.map(cell))));
  return element(
    "table",
    "",
    element("thead", "", element("tr", "", ...head)),
    element("tbody", "", ...body),
  );
}

/** @param {Node} node */
const identity = (node) =>
  node instanceof HTMLElement ? `${node.tagName} ${node.id} ${node.dataset.key}` : "text";

/** @param {Node} old @param {Node} wanted has the same identity */
function updateNode(old, wanted) {
  if (!(old instanceof HTMLElement && wanted instanceof HTMLElement)) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames())
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The page's security policy forbids setting a style as an attribute.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  old.onclick = wanted.onclick;
  updateChildren(old, [...wanted.childNodes]);
}

/** @param {Node} parent @param {ChildNode[]} wanted */
function updateChildren(parent, wanted) {
  const unused = [...parent.childNodes];
  const children = wanted.map((node) => {
    const index = unused.findIndex((old) => identity(old) === identity(node));
    if (index < 0) return node;
    const [old] = unused.splice(index, 1);
    updateNode(old, node);
    return old;
  });
  for (const old of unused) old.remove();
  children.forEach((child, i) => {
    // A node that is moved loses the focus, so the others are moved past the one that has it.
    if (child.contains(document.activeElement))
      child.after(...[...parent.childNodes].slice(i, [...parent.childNodes].indexOf(child)));
    else if (parent.childNodes[i] !== child)
      parent.insertBefore(child, parent.childNodes[i] ?? null);
  });
}

/**
 * Changes only what differs, so that a refresh disturbs no selection and no focus. If the focused
 * element is gone, its container gets the focus, and Tab goes on from there.
 * @param {string} id @param {(Content | false)[]} content
 */
export function show(id, ...content) {
  const container = byId(id);
  const hadFocus = container.contains(document.activeElement);
  updateChildren(container, [...element("div", "", ...content).childNodes]);
  if (hadFocus && !container.contains(document.activeElement)) {
    container.tabIndex = -1;
    container.focus({ preventScroll: true });
  }
}
