// Making and updating elements. Strings only ever become text, never markup.

const present = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false);

/** h("td.number", {title: "..."}, child, ...). The attributes are optional; on* are handlers. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value !== null && value !== undefined)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** svg("line", {x1: 0}, child, ...), for what `h` cannot make. */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patch(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  for (const name of node.getAttributeNames())
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes)
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  node.onclick = model.onclick;
  node.onchange = model.onchange;
  if (node.type === "checkbox") node.checked = model.checked;
  update(node, [...model.childNodes]);
}

/** Makes the content of `parent` equal `children`. Nodes with the same tag and data-key are kept,
 * so that a refresh disturbs neither the focus nor a selection. */
export function update(parent, ...children) {
  const spare = [...parent.childNodes];
  const nodes = present(children).map((child) => {
    const model = child instanceof Node ? child : new Text(child);
    const at = spare.findIndex((node) => keyOf(node) === keyOf(model));
    if (at < 0) return model;
    const [node] = spare.splice(at, 1);
    patch(node, model);
    return node;
  });
  for (const node of spare) node.remove();
  nodes.forEach((node, at) => {
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
}
